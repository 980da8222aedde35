"""One person, under every id and spelling that the stores know them by."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...ledger import Ledger
from ..subjects import SubjectRef, subject_ref
from .governed import GovernedStore


@dataclass(frozen=True)
class Person:
    ids: tuple[str, ...]
    """The first is the one that a receipt names."""
    refs: tuple[SubjectRef, ...]
    """The reference of each id as given, and as each store normalizes it."""

    @classmethod
    def named(cls, ledger: Ledger, stores: Iterable[GovernedStore], ids: Sequence[str]) -> "Person":
        stores = list(stores)
        spellings = [*ids, *(governed.store.normalize_subject(each) for each in ids for governed in stores)]
        refs = dict.fromkeys(subject_ref(ledger, spelling) for spelling in spellings)
        return cls(tuple(dict.fromkeys(ids)), tuple(refs))
