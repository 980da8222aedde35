"""How a list was read. Every door shows this, so that nobody is erased on a reading that nobody saw."""

from dataclasses import dataclass, field

from .mapping import Field, ListMapping

_LINES_SHOWN = 20


@dataclass(frozen=True)
class ValueReading:
    value: str
    meaning: str | None
    """None if nobody has said what it means."""
    rows: int


@dataclass(frozen=True)
class ColumnReading:
    heading: str
    field: Field
    values: list[ValueReading]
    """Of a kind, a regulation or a status."""
    warning: str | None = None
    """Why the column stops the import, until it is mapped or dismissed."""
    dismissed: bool = False
    """Whether it had a warning that the mapping dismissed."""
    dismissible: bool = True
    """False if its warning ends only when it is read as the kind."""


@dataclass(frozen=True)
class Skipped:
    """Rows that the mapping leaves out. If they ask for another right, they still need an answer."""

    heading: str
    value: str
    lines: list[int]

    @property
    def where(self) -> str:
        more = f" and {len(self.lines) - _LINES_SHOWN:,} more" if self.lines[_LINES_SHOWN:] else ""
        return f"line{'s' * (len(self.lines) > 1)} {', '.join(map(str, self.lines[:_LINES_SHOWN]))}{more}"


@dataclass(frozen=True)
class Problem:
    line: int
    problem: str


@dataclass(frozen=True)
class Reading:
    header_line: int
    rows: int
    erasures: int
    access: int
    columns: list[ColumnReading]
    assumed: list[str]
    """What was taken for granted because no column says it, as sentences."""
    skipped: list[Skipped]
    problems: list[Problem]
    """The list can be imported only if there are none."""
    mapping: ListMapping
    """The mapping that reads the next such list in the same way, and stops at what is new in it."""
    others: dict[str, int] = field(default_factory=dict)
    """How many rows there are of each further kind."""

    @property
    def summary(self) -> str:
        skipped = sum(len(each.lines) for each in self.skipped)
        unread = self.rows - self.erasures - self.access - sum(self.others.values()) - skipped
        parts = [counted(self.erasures, "erasure"), counted(self.access, "access request")]
        parts += [counted(count, f"{kind} request") for kind, count in self.others.items()]
        parts += [
            f"{count:,} {what}" for count, what in [(skipped, "skipped"), (unread, "not yet read")] if count
        ]
        return f"{counted(self.rows, 'row')}: {', '.join(parts)}."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
