"""What Quietus knows of a vector backend: how it lists, what it keeps, and how to scrub it.

This class describes a backend that nobody has tested. A tested one overrides what it knows better.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...copies import CopyClass, Doubt, ReadResult, SubjectQuery
from ...scrub import ScrubPlan
from .. import files
from . import live, vectors


class Backend:
    """One client's backend. A method that takes a `vector_store` serves the memories and the entities."""

    lists_exactly = False
    """`listing` and `get` show every row as soon as its write has ended, and raise when they cannot."""
    mem0_deletes_all = False
    """Mem0's own `delete_all` finds every row of the user's here, and nobody else's."""
    mem0_lists = True
    """Mem0's own `list` answers here. If not, neither its `delete_all` nor a control row can work."""
    bytes_remedy: str | None = None
    """What an operator must do about the bytes that `purge_bytes` cannot remove."""
    indexes_text = False
    """Its keyword search reads a memory's text, and not only its lemmas."""

    def __init__(self, client: Any) -> None:
        settings = client.config.vector_store
        self.client, self.name = client, live.name_of(client.vector_store, settings.provider)
        self.paths = live.local_files(client.vector_store, settings.provider, settings.config)
        """Where the backend may keep files on this host. None if it is on a server."""

    @property
    def keeps(self) -> Sequence[str]:
        """What may outlive a delete where no read reaches it, by its names under `not_covered`."""
        return ("database_server_storage",) if self.paths is None else ()

    @property
    def never_verified(self) -> str | None:
        """Why no erasure on this backend can be verified, and what to use instead. None if one can."""
        if self.paths is None:
            return None
        return "Quietus cannot search or rewrite this embedded backend's files. Use a tested backend"

    @property
    def purges_all_bytes(self) -> bool:
        """Whether `purge_bytes` leaves no dead row in files that a receipt answers for."""
        return not self.never_verified

    @property
    def can_be_sealed(self) -> bool:
        """Whether it stores just what it is given, lists every row, and has `vectors_of` and `replace`."""
        return self.lists_exactly

    def unfit_metric(self) -> str | None:
        """Name the index's metric, if an orthogonal transform changes its distances."""
        return None

    @staticmethod
    def taking_vectors(vector_store: Any) -> Any:
        """Return an object with Mem0's `insert`, `update` and `list`, which stores the given vectors."""
        return vector_store

    def vectors_of(self, vector_store: Any, ids: Collection[str]) -> Mapping[str, Any]:
        """Return these rows' vectors as they are stored."""
        raise NotImplementedError

    def add(self, vector_store: Any, key: str, row: vectors.Whole) -> None:
        """Store a row of Quietus's own. A kill must leave the other rows whole."""
        self.taking_vectors(vector_store).insert(vectors=[row.vector], ids=[key], payloads=[row.payload])

    def replace(self, vector_store: Any, rows: Mapping[str, vectors.Whole]) -> None:
        """Give these rows another vector and payload. A kill must leave each one whole, in either form."""
        for key, (vector, payload) in rows.items():
            self.taking_vectors(vector_store).update(vector_id=key, vector=vector, payload=payload)

    def may_open_entities(self) -> bool:
        """Return False if there are none, and to open their store would do harm."""
        return True

    def listing(self, vector_store: Any, filters: dict[str, Any] | None) -> vectors.Payloads:
        """Return every matching row, expired ones and control rows too."""
        return vectors.listing(vector_store, filters)

    def page(self, vector_store: Any, size: int) -> vectors.Payloads:
        """Return up to `size` rows of anyone's."""
        return vectors.page(vector_store, None, size)

    def sample(self, vector_store: Any, field: str, value: str, size: int) -> vectors.Payloads:
        """Return some of the rows that have this value in this field: all, or at least `size`."""
        return vectors.page(vector_store, {field: value}, size)

    def pages(self, vector_store: Any) -> Iterator[vectors.Payloads]:
        """Yield everyone's rows, a page at a time. Mem0 itself has no offset, so here they are one page."""
        yield self.listing(vector_store, None)

    def rows_of(self, vector_store: Any, subject: str) -> vectors.Payloads:
        return vectors.of_subject(self.listing(vector_store, {"user_id": subject}), subject)

    def get(self, vector_store: Any, ids: Collection[str]) -> vectors.Payloads:
        """Return the rows that have these ids."""
        rows = {key: vector_store.get(vector_id=key) for key in ids}
        return {key: row.payload or {} for key, row in rows.items() if row}

    def stored_ids(self, ids: set[str]) -> set[str]:
        """Return those of these memories that are live in the files, where the client may not see them."""
        return set()

    def remove(self, vector_store: Any, ids: Collection[str]) -> None:
        vectors.for_each(lambda key: vector_store.delete(vector_id=key), ids)

    def remember(self, vector_store: Any, query: SubjectQuery, rows: vectors.Payloads) -> None:
        """Keep in `query.kept` what `find_bytes` must search for. These rows may be about to be deleted."""

    def copies(self) -> Sequence[CopyClass]:
        """Return the classes of live rows that the backend keeps beside Mem0's collections."""
        return ()

    def memory_copies(self) -> Sequence[CopyClass]:
        """Return the same classes, for an erasure of chosen memories alone."""
        return self.copies()

    def find_bytes(self, queries: Sequence[SubjectQuery]) -> list[ReadResult]:
        """Search each file once, and name for each query the files that hold a trace of its rows."""
        if self.paths is None:
            return [ReadResult()] * len(queries)
        sought = [sought_ids(query) for query in queries]
        paths = [path for top in self.paths for path in (top, *top.rglob("*")) if path.is_file()]
        held = {path: files.held(path, set[str]().union(*sought)) for path in paths}
        return [
            ReadResult([path.name for path in paths if ids & held[path]], (), Doubt.UNSCRUBBED_FILES)
            for ids in sought
        ]

    def files_with_old_versions(self, memory_id: str) -> list[str]:
        """Name the files that have an earlier version of a live memory, where no search of bytes shows it."""
        return []

    def keeps_deleted_rows_in(self, path: Path) -> bool:
        """Return whether an erasure cannot clean this file, and every receipt answers for that."""
        return bool(self.never_verified) and any(map(path.is_relative_to, self.paths or ()))

    def purge_bytes(self, queries: Iterable[SubjectQuery]) -> None:
        """Remove the bytes of deleted rows, as far as that is safe while others write."""

    def scrub_plan(self) -> ScrubPlan | None:
        return None

    def scrub(self) -> None:
        raise NotImplementedError

    def reopen(self) -> None:
        """Renew the handles that a rebuild has made stale, inside the client's own vector stores."""


def sought_ids(query: SubjectQuery) -> set[str]:
    return {each.id for each in query.known - query.under_other_ids}
