"""The columns whose values are choices: a kind, a regulation or a status. No value is given a default."""

from collections import Counter
from collections.abc import Collection, Mapping

from ...errors import InvalidInputError
from .cells import Cell, text
from .mapping import MEANINGS, key, keyed
from .report import ValueReading
from .vocabulary import OTHER_RIGHTS, gist, kind_of, law_of, mentions, other_right

MAX_VALUES = 50
_SHOWN = 60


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
        if "erasure" not in named and (other := named.intersection(OTHER_RIGHTS)):
            fault = (
                f"{where} asks for {min(other)}, which Quietus cannot answer and never reads as an erasure: "
                f"say to skip such rows, and answer them yourself; {option}"
            )
            return None if meaning == "erasure" else meaning, fault
        if meaning == "erasure" and other_right(value):
            return None, f"{where} asks for access, which is never read as an erasure; {option}"
        kind = meaning or kind_of(value)
        fault = (
            f"the kind must be erasure or access: say which of them {where} means, or to skip it; {option}"
        )
        return kind if kind in MEANINGS["kind"] else None, fault
