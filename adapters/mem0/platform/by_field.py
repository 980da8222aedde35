"""A scope on the Mem0 Platform: an agent, an app, a run, or one value of a metadata field."""

from functools import partial
from typing import Any

from ...calls import ObjectId
from ...copies import Doubt, ReadResult, SubjectQuery
from ...http.api import Api, StrangeAnswer
from ...rights.scopes import ScopeQuery
from ..backends.vectors import as_number
from . import reads
from .asking import Row, ask, objects, page, whole_list
from .routes import ENTITY_FIELDS


class ByField:
    def __init__(self, api: Api, scope: ScopeQuery) -> None:
        self._api, self._scope = api, scope
        self.is_entity = scope.field in ENTITY_FIELDS

    def memories(self, query: SubjectQuery) -> ReadResult:
        """List the scope's memories, and ask by id for the recorded ones that the listing omits."""
        scope, listed = self._scope, self._listed(query)
        unlisted = query.ids("memory") - {str(row["id"]) for row in listed}
        fetched = reads.memories_by_id(self._api, unlisted, query.deadline)
        # Of an add for a user and an agent, Mem0 files some memories under the user alone. They stay.
        query.under_other_ids |= {_id_of(row) for row in fetched if not self._is_in(row)}
        rows = [*listed, *filter(self._is_in, fetched)]
        scope.owners.update((_id_of(row), str(row.get("user_id") or "") or None) for row in rows)
        is_known = self.is_entity or rows or scope.was_recorded or query.known
        return reads.result_of(rows, "memory", None if is_known else Doubt.UNKNOWN_FIELD)

    def entity(self, query: SubjectQuery) -> ReadResult:
        if not reads.fits_a_path(self._scope.value):
            return ReadResult(doubt=Doubt.CANNOT_FILTER)
        answer = ask(self._api, f"GET {self._entity_path}", self._scope.value, deadline=query.deadline)
        return ReadResult() if answer is None else reads.result_of(objects(answer), "entity")

    def purge_entity(self, query: SubjectQuery) -> None:
        """Delete the entity once its memories are gone: it would take any that no hold was checked for."""
        if self.entity(query).rows and not self._listed(query):
            self._api(f"DELETE {self._entity_path}", self._scope.value, deadline=query.deadline, absent=[404])

    @property
    def _entity_path(self) -> str:
        return f"/v2/entities/{self._scope.field.removesuffix('_id')}/{{}}/"

    def _listed(self, query: SubjectQuery) -> list[Row]:
        field, value = self._scope.field, self._scope.value
        filters: dict[str, Any] = {field: value}
        if not self.is_entity:
            values = (each for each in (value, as_number(value)) if each is not None)
            filters = {"OR": [{"metadata": {field: each}} for each in values]}
        shown = ["id", "user_id", field if self.is_entity else "metadata"]
        body = {"filters": filters, "show_expired": True, "include_merged": True, "fields": shown}
        rows = list(
            whole_list(partial(page, self._api, "POST /v3/memories/", body=body, deadline=query.deadline))
        )
        if not all(map(self._is_in, rows)):
            raise StrangeAnswer(None)  # The filter did nothing, so these may be anybody's.
        return rows

    def _is_in(self, row: Row) -> bool:
        return self._scope.is_in(row if self.is_entity else row.get("metadata") or {})


def _id_of(row: Row) -> ObjectId:
    return ObjectId("memory", str(row["id"]))
