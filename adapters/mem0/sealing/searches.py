"""Searching rows that may be in two forms, or dark.

A query is turned by one subject's key, so its scores mean something only for that subject's sealed rows. Rows
in the clear need a query in the clear, which is sent only while the store is mixed, or once such a row shows.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ...sealing import Keys, SealState
from ..backends import vectors
from .cipher import Cipher, key_id_in
from .rows import TEXT_FIELDS

Ask = Callable[[Cipher | None, int], Any]
"""Sends the query, sealed by the cipher or else in the clear, for so many rows."""
Opened = Callable[[Any], bool]
"""Opens a result's payload in place, and returns False if the row is to be left out."""

WIDENING = 4
_LONGEST_ANSWER, _MOST_REPEATS = 4000, 2
_SCOPES = ("agent_id", "run_id")
_MANY_USERS = (
    "a search cannot span several users, or a user and rows without one, since each has a key of its own. "
    "Name one `user_id`. `get_all` can still list them all"
)
_CROWDED_OUT = (
    "so many of this user's rows are dark, or not yet converted, that a search could miss the others. "
    "Finish `seal` or `unseal`, which also removes dark rows"
)
_SEALED_QUERIES = {
    SealState.SEALED: (True,),
    # In this order, a row that is converted between the two queries is found by one of them.
    SealState.SEALING: (False, True),
    SealState.UNSEALING: (True, False),
}


def require_clear_fields(keys: Keys, filters: object) -> None:
    """Raise if a filter names a sealed field, which no stored value would match."""
    state, fields = keys.settings()
    for name in _names_in(filters) if state is not SealState.UNSEALED else ():
        if name in TEXT_FIELDS or name.partition(".")[0] in fields:
            raise keys.refusal(f"the field `{name}` is sealed, so no filter can use it. Filter the results")


def only_subject(keys: Keys, filters: Mapping[str, Any], vector_store: Any) -> str | None:
    """Return whose rows a search is among, or raise if they may be several subjects'."""
    match user := filters.get("user_id"):
        case {"eq": str() | int() as one} | {"in": [str() | int() as one]}:
            return str(one)
        case str() | int() if user != "*":
            return str(user)
        case None:
            scope = {name: filters[name] for name in _SCOPES if isinstance(filters.get(name), str)}
            rows = vectors.without_controls(vectors.listing(vector_store, scope or None))
            if len(subjects := set(map(vectors.owner, rows.values()))) <= 1:
                return next(iter(subjects), None)
    raise keys.refusal(_MANY_USERS)


class Search:
    def __init__(
        self, keys: Keys, state: SealState, subject: str | None, ask: Ask, opened: Opened, *, is_named: bool
    ) -> None:
        """`is_named`: the filter names the subject, so the backend has kept other people's rows out."""
        self._keys, self._subject, self._ask, self._opened = keys, subject, ask, opened
        self._is_named = is_named
        self._queries = _SEALED_QUERIES[state]
        self._must_repeat = False

    def best(self, count: int) -> list[Any] | None:
        """Return the best rows, or None if the backend has no such search."""
        size, repeats = count, 0
        while True:
            found: dict[str, Any] = {}
            answers, self._must_repeat = [], False
            for is_sealed in self._queries:
                cipher = self._cipher() if is_sealed else None
                if (answer := self._ask(cipher, size)) is None:
                    return None
                answers.append(answer)
                found.update((str(row.id), row) for row in answer if self._keep(row, cipher))
            best, is_complete = _merged(list(found.values()), answers, count, size)
            if self._must_repeat and (repeats := repeats + 1) <= _MOST_REPEATS:
                continue
            if is_complete or size <= 0:
                return best
            if size >= _LONGEST_ANSWER:
                raise self._keys.refusal(_CROWDED_OUT)
            size = min(size * WIDENING, _LONGEST_ANSWER)

    def _cipher(self) -> Cipher:
        key = self._keys.of_subject(self._subject)
        return Cipher.of(key) if key else Cipher.throwaway()

    def _keep(self, row: Any, cipher: Cipher | None) -> bool:
        """Open a row, and return whether its score is a real one."""
        stored = row.payload or {}
        if not self._opened(row):
            return False
        if (key_id := key_id_in(stored.get("data"))) == (cipher and cipher.key_id):
            return True
        if vectors.owner(stored) != self._subject:
            if not self._is_named:
                raise self._keys.refusal(_MANY_USERS)
        elif cipher and key_id:  # They were readmitted, and opening the row has brought their new key.
            self._must_repeat = True
        elif cipher and False not in self._queries:
            self._queries, self._must_repeat = _SEALED_QUERIES[SealState.UNSEALING], True
        return False


def _merged(rows: list[Any], answers: list[Any], count: int, size: int) -> tuple[list[Any], bool]:
    """Return the best rows, and whether longer answers would add none to them."""
    full = [answer for answer in answers if answer and len(answer) >= size]
    if len(answers) == 1:
        return rows[:count], len(rows) >= count or not full
    # Some backends of older versions score by distance.
    sign = -1 if any(answer[0].score < answer[-1].score for answer in answers if answer) else 1
    best = sorted(rows, key=lambda row: sign * row.score, reverse=True)[:count]
    return best, all(len(best) == count and sign * each[-1].score <= sign * best[-1].score for each in full)


def _names_in(filters: object) -> Iterator[str]:
    for name, value in filters.items() if isinstance(filters, Mapping) else ():
        yield str(name)
        for inner in value if isinstance(value, list) else ():
            yield from _names_in(inner)
