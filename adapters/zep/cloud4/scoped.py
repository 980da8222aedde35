"""Zep Cloud 4's threads and graphs as scopes, each under the UUID that Zep gave it."""

from collections.abc import Iterable
from functools import partial

from ...calls import FieldValue, ObjectId, as_minted
from ...copies import Doubt, ReadResult, SubjectQuery
from ...http.api import Api
from ...http.routes import Reading
from ...rights.scopes import ScopeQuery
from ..cloud_common.scoped import GRAPH, THREAD, Container, Graph, Thread, with_survivors
from ..cloud_common.session import Row, Session
from .calls import CHILD_KINDS, Zep
from .episodes import Episodes4


def is_minted(key: str) -> bool:
    """Whether an id is a UUID as Zep spells it. No write would meet the fence of another spelling."""
    return as_minted(key.upper()) == key != key.replace("-", "")


def scopes_in(reading: Reading) -> Iterable[FieldValue]:
    for field, kind in (THREAD, "thread"), (GRAPH, "graph"):
        for place in f"path.{kind}", f"body.items[].{kind}_uuid":
            yield from (FieldValue(field, as_minted(key)) for key in reading.values(place))


class _Container4(Container):
    def __init__(self, api: Api, scope: ScopeQuery) -> None:
        super().__init__(scope)
        self._api, self._zep = api, partial(Zep, api)

    def session(self, query: SubjectQuery) -> Session:
        return self._zep(query).session

    def fetch(self, query: SubjectQuery) -> tuple[Row | None, str | None]:
        zep = self._zep(query)
        zep.project()
        zep.await_deletes()
        row = zep.get(self.kind, self.key)
        return row, zep.owner(row) if row else None

    def remove(self, query: SubjectQuery) -> None:
        self._zep(query).remove(self.kind, self.key)

    def batch_items(self, query: SubjectQuery) -> ReadResult:
        batches = self._zep(query).batches().holding(lambda item: item.get(f"{self.kind}_uuid") == self.key)
        items = [item for batch in batches for item in batch.theirs]
        return ReadResult(items, [ObjectId("batch", each.id) for each in batches])


class Thread4(_Container4, Thread):
    traced_classes = Episodes4.traced_classes

    def messages(self, query: SubjectQuery) -> dict[ObjectId, Row]:
        zep = self._zep(query)
        listed = zep.children(CHILD_KINDS["messages"], self.key)
        return with_survivors("message", listed, query, partial(zep.get, "message"))

    def episodes_in(self, query: SubjectQuery, owner: str) -> Iterable[ObjectId]:
        zep = self._zep(query)
        listed = (
            zep.children(CHILD_KINDS["episodes"], user["graph_uuid"])
            if (user := zep.user_named(owner))
            else {}
        )
        return (ObjectId("episode", key) for key, row in listed.items() if row.get("thread_uuid") == self.key)

    def episodes(self, query: SubjectQuery) -> Episodes4:
        return Episodes4(self._api, query)


class Graph4(_Container4, Graph):
    kinds = [name for name, child in CHILD_KINDS.items() if child.parent == "graph"]  # noqa: RUF012

    def contents(self, name: str, query: SubjectQuery) -> dict[ObjectId, Row]:
        zep, child = self._zep(query), CHILD_KINDS[name]
        listed = zep.children(child, self.key)
        return with_survivors(
            child.kind, listed, query, lambda key: zep.get(child.kind, key) if child.addressable else None
        )

    def find(self, query: SubjectQuery) -> ReadResult:
        """An episode that a content policy has flagged is in no listing, and may not answer by id."""
        result = super().find(query)
        if result.rows and (flagged := self._zep(query).flagged_episodes(self.key)):
            return ReadResult(
                result.rows, [*result.objects, *(ObjectId("hidden_episode", e) for e in flagged)]
            )
        return ReadResult(
            result.rows, result.objects, Doubt.NO_READ_BACK if query.ids("hidden_episode") else None
        )

    def remove_part(self, part: ObjectId, query: SubjectQuery) -> None:
        self._zep(query).remove(*part)
