"""The adapter that is inferred for any client with Mem0's method names."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, get_args, get_type_hints
from uuid import UUID

from .answers import read_listing, text_of
from .calls import may_be_reused
from .copies import CopyClass, Doubt, ReadResult, SubjectQuery
from .described import Adapter, Copy, DescribedStore
from .methods import parameters
from .store import Store

_SAMPLE = 25
_WRAP_INNER = (
    "this client holds a vendor's client, which keeps copies that `get_all` does not show. "
    "Wrap that one in its place, and forget through it"
)
_DESCRIBE_HISTORY = "the client's `history` keeps the text. Give it an Adapter with a Copy that purges that"
_NAMES_A_MEMORY = re.compile(
    "^(id_?|mid|key|pk|uuid)$|mem(?!ber)|item|doc|row|record|note|point|entry|fact|object"
)


def _takes_one_id(method: Any) -> bool:
    """Whether a `get` or a `delete` is Mem0's, by id. Another client's may take a user or a URL."""
    names, defaults = parameters(method) if callable(method) else ((), {})
    return names[:1] in (("memory_id",), ("id",)) and defaults.keys() >= set(names[1:])


def _annotated_type(method: Any) -> type[str | int | UUID] | None:
    """Return the type that a method declares for its `user_id`, if that is one type of id."""
    with suppress(Exception):
        declared = get_type_hints(method)["user_id"]
        [kind] = set(get_args(declared) or [declared]) - {type(None)}
        return kind if kind in (str, int, UUID) else None
    return None


class _Inferred(DescribedStore):
    """Nobody has said that `get_all` shows every copy, so this looks for signs of others."""

    def __init__(self, client: Any, adapter: Adapter, holds_vendors_client: Callable[[], bool]) -> None:
        super().__init__(client, adapter)
        self._holds_vendors_client = holds_vendors_client

    def copies(self) -> Sequence[CopyClass]:
        return [*super().copies(), *self._other_copies()]

    def memory_copies(self) -> Sequence[CopyClass]:
        return [*super().memory_copies(), *self._other_copies()]

    def _other_copies(self) -> Iterator[CopyClass]:
        if self._holds_vendors_client():
            yield CopyClass(
                "inner_client", lambda _: ReadResult(doubt=Doubt.NO_READ_BACK), remedy=_WRAP_INNER
            )
        elif _takes_one_id(getattr(self.client, "history", None)):
            yield CopyClass("history", self._find_history, remedy=_DESCRIBE_HISTORY)

    def _find_history(self, query: SubjectQuery) -> ReadResult:
        """Read the history of some of the subject's memories. A row with no text is a mere tombstone."""
        memories = sorted(each for each in query.known if each.kind == "memory" and not may_be_reused(each))
        answers = (answer for each in memories[:_SAMPLE] for answer in self._by_id(_history, each))
        rows = (row for answer in filter(None, answers) for row in read_listing(answer).rows)
        return ReadResult(
            [row for row in rows if isinstance(row, str) or text_of(row, "old_memory", "new_memory")]
        )


def _history(client: Any, memory_id: Any) -> Any:
    return client.history(memory_id)


def mem0_like(client: Any, holds_vendors_client: Callable[[], bool]) -> Store | None:
    """Return a store for a client that is shaped like Mem0, or None for any other client.

    Such a client has `add`, `search`, `delete_all` and optionally `get_all`, which take `user_id=`.
    """
    if not all(callable(getattr(client, method, None)) for method in ("add", "search", "delete_all")):
        return None
    listing = Copy("memories", lambda client, subject: client.get_all(user_id=subject))
    delete = getattr(client, "delete", None)
    deletes_one = callable(delete) and all(map(_NAMES_A_MEMORY.search, parameters(delete)[0][:1]))
    adapter = Adapter(
        "custom",
        calls={
            **dict.fromkeys(("get", "get_all", "search", "history", "close", "aclose"), "read"),
            "add": "write",
            "update": "update",
            "delete": "delete",
            "delete_all": "delete_subject",
            "reset": "reset",
        },
        subject_type=_annotated_type(client.delete_all),
        delete=lambda client, subject: client.delete_all(user_id=subject),
        delete_memory=(lambda client, key: client.delete(key)) if deletes_one else None,
        get_memory=(lambda client, key: client.get(key))
        if _takes_one_id(getattr(client, "get", None))
        else None,
        copies=[listing] if callable(getattr(client, "get_all", None)) else [],
        add=lambda client, text, subject, **options: client.add(text, user_id=subject, **options),
        search=lambda client, query, subject, **options: client.search(query, user_id=subject, **options),
    )
    store = _Inferred(client, adapter, holds_vendors_client)
    store.default_name, store.deletes_by_id = type(client).__name__, _takes_one_id(delete)
    return store
