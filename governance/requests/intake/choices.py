"""The columns whose values are choices: a kind, a regulation or a status. No value is given a default."""

from collections import Counter
from collections.abc import Collection, Mapping

from ...errors import InvalidInputError
from ..model import RequestKind, either
from .cells import Cell, text
from .mapping import MEANINGS, key, keyed
from .report import ValueReading
from .vocabulary import PERHAPS_PARTIAL, UNANSWERED, gist, kind_of, law_of, mentions, other_right

MAX_VALUES = 50
_SHOWN = 60
_NO_WHOLE_ERASURE = ("restriction", "correction", *UNANSWERED)
_ADVICE = {
    "objection": "say to skip such rows, or that it means restriction, which stops all use meanwhile",
    "portability": "say that it means access, or to skip such rows",
}
_ASKS_FOR = {
    PERHAPS_PARTIAL: "what may be only a part of the data",
    "memories": "the erasure of some memories",
    "mentions": "the removal of mentions",
    "scope": "the erasure of a scope",
    "reads": "the record of reads",
}


class Choices:
    """One such column. It counts the values that it is asked about."""

    def __init__(
        self, heading: str, field: str, mapped: Mapping[str, str], take: Collection[str] = ()
    ) -> None:
        """If `take` names statuses, every other status that is not mapped is skipped."""
        self.heading, self.field = heading, field
        self._mapped = {
            name: meaning for name, meaning in keyed(mapped).items() if meaning in MEANINGS[field]
        }
        self._default = "skip" if take else None
        self._mapped.update({key(status): "take" for status in take})
        self._seen, self._known = Counter[str](), dict[str, tuple[str | None, str]]()

    def meaning(self, cell: Cell) -> str:
        value = self._text(cell)
        self._seen[value] += 1
        if value not in self._known:
            self._known[value] = self._look_up(value)
        meaning, fault = self._known[value]
        if meaning is None:
            raise InvalidInputError(fault)
        return meaning

    def values(self) -> list[ValueReading]:
        """Return the commonest values, with the spellings of one value counted together."""
        rows, spellings = Counter[str](), dict[str, str]()
        for value, count in self._seen.items():
            rows[spellings.setdefault(key(value), value)] += count
        return [
            ValueReading(value, self._known[value][0], count) for value, count in rows.most_common(MAX_VALUES)
        ]

    def _text(self, cell: Cell) -> str:
        return " ".join(text(self.field, cell).split())

    def _look_up(self, value: str) -> tuple[str | None, str]:
        """Return the value's meaning, or None and what the user must say."""
        meaning = self._mapped.get(key(value), self._default)
        cell = f'"{value[:_SHOWN]}"' if value else "an empty cell"
        where, option = f'{cell} under "{self.heading}"', "the option is --value"
        if self.field == "status":
            return meaning, f"{where} is a new status: say whether to take or skip its rows; {option}"
        if self.field == "regulation":
            fault = f"the regulation must be GDPR or CCPA: say which of them {where} means; {option}"
            return meaning or law_of(value), fault
        named = {right for right, _ in mentions(gist(value))}
        others = set() if "erasure" in named else named.intersection(_NO_WHOLE_ERASURE)
        other, kind = min(others) if others else other_right(value), meaning or kind_of(value)
        if kind in MEANINGS["kind"] and not (other and kind == "erasure"):
            return kind, ""
        if not other:
            kinds = either(RequestKind)
            return None, f"the kind must be {kinds}: say which of them {where} means, or to skip it; {option}"
        advice = _ADVICE.get(other, "say which kind it means, or to skip such rows")
        if other == PERHAPS_PARTIAL:
            advice = 'say that it means memories, or write "erasure" in the rows that ask for everything'
        asked = _ASKS_FOR.get(other, other)
        never = "Quietus cannot answer and never reads" if other in UNANSWERED else "is never read"
        return None, f"{where} asks for {asked}, which {never} as an erasure: {advice}; {option}"
