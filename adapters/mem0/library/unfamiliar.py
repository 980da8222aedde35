"""The adapter for an untested Mem0 whose internals are not where Quietus looks for them.

Its calls are recorded and fenced as any version's. An erasure uses only public methods, and deletes each
memory that names the subject. What else this version keeps cannot be read, so nothing is ever verified.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ...calls import ObjectId, Outcome, Status
from ...copies import CopyClass, Doubt, FetchedRow, ReadResult, SubjectQuery
from ...methods import takes
from ...store import InMemory
from ..backends import vectors
from .calls import Mem0Calls
from .overrides import mem0s_own

_PAGE = 10_000
"""The longest listing that every backend allows. An erasure lists again until it finds nothing new."""


class UnfamiliarMem0(Mem0Calls):
    gets_by_id = deletes_by_id = True
    in_memory = InMemory.UNKNOWN

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        self.never_verified = (
            f"Quietus cannot find the history and the other copies that mem0ai {self.version} keeps. "
            "Upgrade Quietus, or install a tested version of Mem0"
        )

    def copies(self) -> Sequence[CopyClass]:
        unread = ReadResult(doubt=Doubt.NO_READ_BACK)
        return [
            CopyClass("memories", self._find),
            CopyClass("history", lambda _: unread, remedy=self.never_verified),
        ]

    def delete(self, query: SubjectQuery) -> Outcome:
        tried: set[ObjectId] = set()
        while new := set(self._find(query).objects) - tried:
            tried |= new
            vectors.for_each(lambda key: self._call("delete", key), [each.id for each in new])
        return Outcome(Status.APPLIED)

    def get_object(self, object_id: ObjectId) -> FetchedRow | None:
        row = self._call("get", object_id.id)
        return FetchedRow(row, vectors.owner(row)) if row else None

    def delete_object(self, object_id: ObjectId) -> bool:
        if found := self.get_object(object_id):
            self._call("delete", object_id.id)
        return bool(found)

    def _find(self, query: SubjectQuery) -> ReadResult:
        get_all = self._own_class.get_all
        wanted = {"top_k": _PAGE, "limit": _PAGE, "show_expired": True}
        options = {name: value for name, value in wanted.items() if takes(get_all, name)}
        answer = self._call("get_all", **self._naming("get_all", query.subject, options))
        with suppress(AttributeError, LookupError, TypeError):
            rows = answer["results"] if isinstance(answer, dict) else answer
            own = [row for row in rows if vectors.owner(row) == query.subject]
            doubt = Doubt.STRANGE_ANSWER if any(vectors.owner(row) is None for row in rows) else None
            return ReadResult(own, [ObjectId("memory", str(row["id"])) for row in own], doubt)
        return ReadResult(doubt=Doubt.STRANGE_ANSWER)

    def _call(self, method: str, *args: Any, **options: Any) -> Any:
        return self.resolve(mem0s_own(self.client, method)(*args, **options))
