"""Zep Cloud 3's threads and shared graphs as scopes. The caller chooses their ids."""

from collections.abc import Iterable
from functools import partial

from ...calls import FieldValue, ObjectId
from ...copies import Doubt, ReadResult, SubjectQuery
from ...http.api import Api
from ...http.routes import Reading
from ...rights.scopes import ScopeQuery, texts_of
from ..cloud_common.scoped import GRAPH, THREAD, Container, Graph, Thread, with_survivors
from ..cloud_common.session import Row, Session
from .calls import GRAPH_PATHS, Zep
from .episodes import Episodes3

_PLACES = {
    THREAD: ("path.thread_id", "body.thread_id", "body.items[].thread_id"),
    GRAPH: ("path.graph_id", "body.graph_id", "body.target_graph_id", "body.items[].graph_id"),
}


def scopes_in(reading: Reading) -> Iterable[FieldValue]:
    for field, places in _PLACES.items():
        yield from (FieldValue(field, key) for place in places for key in texts_of(reading.values(place)))


class _Container3(Container):
    path: str

    def __init__(self, api: Api, scope: ScopeQuery) -> None:
        super().__init__(scope)
        self._api, self._zep = api, partial(Zep, api)

    def session(self, query: SubjectQuery) -> Session:
        return self._zep(query).session

    def remove(self, query: SubjectQuery) -> None:
        self._zep(query).remove(self.path, self.key)

    def batch_items(self, query: SubjectQuery) -> ReadResult:
        batches = self._zep(query).batches().holding(self.scope.is_in)
        items = [item for batch in batches for item in batch.theirs]
        # A server that decodes `%2F` before it routes answers 404 for what it has.
        is_blind = "/" in self.key and not query.ids(self.kind)
        return ReadResult(
            items, [ObjectId("batch", e.id) for e in batches], Doubt.CANNOT_FILTER if is_blind else None
        )


class Thread3(_Container3, Thread):
    path, traced_classes = "threads", Episodes3.traced_classes

    def fetch(self, query: SubjectQuery) -> tuple[Row | None, str | None]:
        self._zep(query).require_project()
        page = self._zep(query).thread_page(self.key)
        return ({"thread_id": self.key}, page.get("user_id") or None) if page else (None, None)

    def messages(self, query: SubjectQuery) -> dict[ObjectId, Row]:
        return {ObjectId("episode", row["uuid"]): row for row in self._zep(query).messages(self.key)}

    def episodes_in(self, query: SubjectQuery, owner: str) -> Iterable[ObjectId]:
        listed = self._zep(query).listing("episodes/user", owner)
        return (ObjectId("episode", row["uuid"]) for row in listed if row.get("thread_id") == self.key)

    def episodes(self, query: SubjectQuery) -> Episodes3:
        return Episodes3(self._api, query)


class Graph3(_Container3, Graph):
    path, kinds = "graph", [f"{kind}s" for kind in GRAPH_PATHS]

    def fetch(self, query: SubjectQuery) -> tuple[Row | None, str | None]:
        self._zep(query).require_project()
        return self._zep(query).get("graph/{}", self.key), None

    def contents(self, name: str, query: SubjectQuery) -> dict[ObjectId, Row]:
        zep, kind = self._zep(query), name.removesuffix("s")
        listed = {row["uuid"]: row for row in zep.listing(f"{GRAPH_PATHS[kind]}/graph", self.key)}
        return with_survivors(kind, listed, query, partial(zep.graph_object, kind))

    def remove_part(self, part: ObjectId, query: SubjectQuery) -> None:
        self._zep(query).remove(f"graph/{GRAPH_PATHS[part.kind]}", part.id)
