"""One person, under every id and spelling that the stores know them by."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...ledger import Ledger
from ..errors import InvalidInputError
from ..subjects import ScopeId, SubjectRef, subject_ref
from .governed import GovernedStore


@dataclass(frozen=True)
class Person:
    ids: tuple[str, ...]
    """The first is the one that a receipt names."""
    refs: tuple[SubjectRef, ...]
    """The reference of each id as given, and as each store normalizes it."""

    @classmethod
    def named(cls, ledger: Ledger, stores: Iterable[GovernedStore], ids: Sequence[str]) -> "Person":
        if any(isinstance(each, ScopeId) for each in ids):
            if len(set(ids)) > 1:
                raise InvalidInputError("a scope has no aliases: forget each one by itself")
            return cls((ids[0],), (subject_ref(ledger, ids[0]),))
        stores = list(stores)
        spellings = [*ids, *(governed.store.normalize_subject(each) for each in ids for governed in stores)]
        refs = dict.fromkeys(subject_ref(ledger, spelling) for spelling in spellings)
        return cls(tuple(dict.fromkeys(ids)), tuple(refs))

    @property
    def scope(self) -> ScopeId | None:
        """Set if this stands for a scope, and no person."""
        return self.ids[0] if self.ids and isinstance(self.ids[0], ScopeId) else None
