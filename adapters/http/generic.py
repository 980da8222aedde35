"""The `http` kind: any service that answers four JSON POSTs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..answers import objects_made, read_listing
from ..calls import Call, Effect, Outcome, Status
from ..copies import CopyClass, Doubt, ReadResult, SubjectQuery
from .api import Api
from .reads import ReadRule
from .routes import Route, RouteTable, reads
from .store import RoutedStore

_SUBJECT = ["body.subject_id"]


@dataclass(frozen=True)
class Paths:
    add: str = "/add"
    search: str = "/search"
    delete: str = "/delete"
    get_all: str = "/get_all"
    """Empty if the service cannot list a subject's memories."""


class GenericStore(RoutedStore):
    kind, owner_fields = "http", ("subject_id",)
    lists_completely = location_is_identity = False
    client_id_lasts = adds_in_one_request = True

    def __init__(self, api: Api, paths: Paths, *, rows_expire: bool = False) -> None:
        super().__init__(api)
        self._paths, self.section, self.rows_expire = paths, paths.add, rows_expire
        self.routes = RouteTable(
            [
                Route(f"POST {paths.add}", Effect.WRITE, subjects=_SUBJECT),
                Route(f"POST {paths.delete}", Effect.DELETE_SUBJECT, subjects=_SUBJECT),
                *reads(*(f"POST {path}" for path in (paths.search, paths.get_all) if path)),
            ],
            subject_field="subject_id",
        )
        paths_read = (re.escape(path.strip("/")) for path in (paths.search, paths.get_all) if path)
        self.read_rules = [ReadRule(path, subjects=_SUBJECT) for path in paths_read]

    @staticmethod
    def credentials(api_key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {api_key}"}

    @property
    def client_id(self) -> str:
        """The credentials, since another key may open other data at the same URL."""
        return repr(sorted(self.api.headers.items()))

    def succeeded(self, call: Call, answer: Any) -> Outcome:
        return Outcome(Status.APPLIED, objects_made(answer) if call.effect is Effect.WRITE else None)

    def add(self, text: Any, subject: str, **options: Any) -> Any:
        return self.api(f"POST {self._paths.add}", body={**options, "text": text, "subject_id": subject})

    def search(self, query: Any, subject: str, **options: Any) -> Any:
        return self.api(f"POST {self._paths.search}", body={**options, "query": query, "subject_id": subject})

    def delete(self, query: SubjectQuery) -> Outcome:
        self._about(self._paths.delete, query)
        return Outcome(Status.APPLIED)

    def copies(self) -> Sequence[CopyClass]:
        return [CopyClass("memories", self._find)]

    def _find(self, query: SubjectQuery) -> ReadResult:
        if not self._paths.get_all:
            return ReadResult(doubt=Doubt.NO_READ_BACK)
        return read_listing(self._about(self._paths.get_all, query))

    def _about(self, path: str, query: SubjectQuery) -> Any:
        return self.api(f"POST {path}", body={"subject_id": query.subject}, deadline=query.deadline)
