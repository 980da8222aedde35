"""Reading from PostgreSQL at once what the jobs of a batch will ask for. In a folder it would gain nothing.

The queries run under the write lock, and their answers last for that transaction alone. So a job that
names too little, or too much, is only slower.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from ..schema import Query, marks
from ..transaction import BODY, SIGNING_KEY, Transaction, View

T = TypeVar("T")
_MOST = 500
_FACTS = f"SELECT name, idx, (SELECT {BODY} FROM entries WHERE idx = standing.idx) FROM standing WHERE name"
_UNSETTLED = "SELECT idx FROM unsettled WHERE idx"
_SUBJECTS = """
SELECT subject, content_slot, locator_slot,
    (SELECT 1 FROM sealed WHERE subject = subjects.subject AND name = 'id'),
    (SELECT held FROM slots WHERE slot = content_slot),
    (SELECT held FROM slots WHERE slot = locator_slot)
FROM subjects WHERE subject
""".strip()


@dataclass(slots=True)
class Prefetching(Generic[T]):
    """A commit's work, with the subjects whose keys it uses, and the facts and writes that it asks about."""

    work: Callable[[Transaction], T]
    subjects: Sequence[str] = ()
    facts: Sequence[str] = ()
    writes: Sequence[int] = ()

    def __call__(self, transaction: Transaction) -> T:
        return self.work(transaction)


class Prefetch:
    def __init__(self, works: Iterable[object]) -> None:
        subjects: set[str] = set()
        facts, writes = {SIGNING_KEY}, set[int]()
        for work in works:
            if isinstance(work, Prefetching):
                subjects.update(work.subjects)
                facts.update(work.facts)
                writes.update(work.writes)
        self._facts, self._writes = _among(_FACTS, facts), _among(_UNSETTLED, writes)
        self._subjects = _among(_SUBJECTS, subjects)
        self.queries = [query for query in (self._facts, self._writes, self._subjects) if query[1]]

    def load(self, view: View) -> None:
        """Give the answers to a transaction that has changed nothing yet."""
        execute = view.sql.execute
        view.known_facts.update(dict.fromkeys(self._facts[1]))
        for name, index, body in execute(*self._facts).fetchall():
            if body is not None:
                view.known_facts[name] = (index, body)
        if self._writes[1]:
            view.known_unsettled.update(index for (index,) in execute(*self._writes).fetchall())
        if self._subjects[1]:
            found = {row[0]: row[1:] for row in execute(*self._subjects).fetchall()}
            for subject in self._subjects[1]:
                content, locator, has_id, *held = found.get(subject, (None, None, None))
                view.vault.remember(subject, content, locator, has_id=bool(has_id))
                for slot, stored in zip((content, locator), held, strict=False):
                    view.vault.slots.remember(slot, stored)


def _among(select: str, values: Iterable[object]) -> Query:
    some = tuple(values)[:_MOST]
    return f"{select} IN ({marks(some)})", some
