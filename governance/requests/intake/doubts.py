"""The signs that a list is being misread. Each stops the import until its column is mapped or dismissed.

A misread column could erase the wrong person, someone who only asked for a copy, or someone whose request
was denied.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from .columns import EXTENT, REQUESTS, STATUS, heading
from .rows import Row, scope_named
from .vocabulary import (
    APPROVAL,
    KIND_OF_PERSON,
    NEGATIVE,
    NO,
    PERHAPS_PARTIAL,
    WHOLE,
    YES,
    folded,
    gist,
    kind_of,
    law_of,
    mentions,
    other_right,
)

_EMAILS_OF_ONE_PERSON = 2
_NAMED = 3
_QUOTED = 60
_PARTIAL = ("memories", "mentions", "scope")
_ANY_ERASURE = ("erasure", PERHAPS_PARTIAL)
_FILLED, _EMPTY = "is filled in", "is empty"


class Doubt(NamedTuple):
    sign: str
    """What a mapping dismisses it by. It is a word of ours, and never a person's data."""
    finding: str
    advice: str


_AS_STATUS = (
    "read it as the status and say which statuses to take, or dismiss it; use --take-status or --column"
)
_AS_KIND = "read it as the kind, or dismiss it; use --column"
_ONLY_AS_KIND = "such a row is never read as an erasure, so read this column as the kind; use --column"
_AS_SCOPE = "such a row is never read as a person's erasure, so read this column as the scope; use --column"
_AS_PART = "give such rows the kind memories, or dismiss this if they ask for everything; use --column"
_AS_LAW = "read it as the regulation, or dismiss it; use --column"
_AS_ID = "ignore it, or confirm that it gives the subject id; use --column"


def warning(label: str, doubts: Sequence[Doubt]) -> str:
    findings = ", and ".join(each.finding for each in doubts[:_NAMED])
    more = f", and {len(doubts) - _NAMED:,} more such" if doubts[_NAMED:] else ""
    return f'the column "{label}" {findings}{more}: {doubts[0].advice}'


def about_heading(label: str, *, has_id: bool, has_email: bool) -> Iterator[Doubt]:
    """Yield the doubts about a heading that nobody has mapped."""
    if heading(label) == "id" and not has_id:
        advice = "say whether it is the reference or the subject id; use --column"
        yield Doubt("heading", "could be a request's id or a person's", advice)
    if heading(label) == "subject" and has_email:
        yield Doubt("heading", "could be an email's subject line", _AS_ID)


def about_ids(label: str, rows: Sequence[Row]) -> Iterator[Doubt]:
    """Yield the signs that the id column does not tell one person from another."""
    by_id = defaultdict[str, list[Row]](list)
    for row in rows:
        if subject_id := row.values.get("subject_id"):
            by_id[subject_id.casefold()].append(row)
    most = 1 if len(by_id) == 1 or heading(label).endswith("subject") else _EMAILS_OF_ONE_PERSON
    if len(by_id) == 1 and _several_people(*by_id.values()):
        yield Doubt("one value", "holds one value for everybody, so it seems to be nobody's id", _AS_ID)
    elif shared := next(
        (same for same in by_id.values() if same[most:] and _count(same, "email") > most), None
    ):
        finding = f"gives people with different emails the same id, first on line {shared[0].line}"
        yield Doubt("shared id", finding, _AS_ID)
    elif word := next((each for each in by_id if KIND_OF_PERSON.fullmatch(each)), None):
        yield Doubt("kind of person", f'says "{word}" on line {by_id[word][0].line}, which is no id', _AS_ID)


def _several_people(rows: Sequence[Row]) -> bool:
    """With no email or name to go by, one person is taken to ask for each right only once."""
    if people := max(_count(rows, "email"), _count(rows, "name")):
        return people > 1
    return len({tuple(row.cells) for row in rows}) > max(_count(rows, "kind"), 1)


def _count(rows: Sequence[Row], name: str) -> int:
    return len({row.values.get(name, "").casefold() for row in rows} - {""})


def about_kinds(label: str, at: int, rows: Sequence[Row], *, may_be_kind: bool) -> list[Doubt]:
    """Return the other rights that erasures ask for in what is really their kind. Nothing dismisses these.

    That is a column headed as a kind or, if it `may_be_kind`, a cell that holds a right and nothing else.
    """
    is_kind, first_lines = "kind" in REQUESTS.find([label]), dict[str, int]()
    for row in rows if is_kind or may_be_kind or EXTENT.fullmatch(heading(label)) else ():
        if row.values.get("kind") == "erasure" and isinstance(cell := row.cells[at], str):
            first_lines.setdefault(cell, row.line)
    doubts = dict[str, Doubt]()
    for text, line in first_lines.items():
        if scope := scope_named(text):
            doubts.setdefault(scope, Doubt(scope, f'says "{scope}" on line {line}', _AS_SCOPE))
        elif (right := other_right(text)) and (is_kind or (may_be_kind and kind_of(text))):
            finding = f'says "{gist(text)[:_QUOTED]}" on line {line}'
            doubts.setdefault(right, Doubt(right, finding, _ONLY_AS_KIND))
    return list(doubts.values())


def about_extent(label: str, at: int, rows: Sequence[Row]) -> Iterator[Doubt]:
    """Yield a doubt if an unread column such as "Scope" may limit an erasure."""
    for row in rows if EXTENT.fullmatch(heading(label)) else ():
        words = folded(cell) if isinstance(cell := row.cells[at], str) else ""
        if row.values.get("kind") == "erasure" and words and not (WHOLE.fullmatch(words) or law_of(words)):
            yield Doubt("extent", f"may limit the erasure on line {row.line}", _AS_PART)
            return


def about_references(at: int, rows: Sequence[Row]) -> list[Doubt]:
    """Return the other rights that references such as SAR-12 name."""
    advice = "add a column for the kind, or dismiss this; use --column"
    return [each._replace(advice=advice) for each in about_unread("", at, rows, law=None, has_kind=True)]


def about_unread(label: str, at: int, rows: Sequence[Row], *, law: str | None, has_kind: bool) -> list[Doubt]:
    """Return what an unread column says against its rows. `law` is the regulation that all are given."""
    first_lines: dict[tuple[str, str | None], int] = {}
    for row in rows:
        cell = row.cells[at]
        first_lines.setdefault(
            (cell if isinstance(cell, str) else "a value", row.values.get("kind")), row.line
        )
    column, doubts = _Unread(label, {text for text, _ in first_lines}, law, has_kind), dict[str, Doubt]()
    for (text, kind), line in first_lines.items():
        for meaning, words in column.says(text):
            if words in doubts or meaning == kind or (kind in _PARTIAL and meaning in _ANY_ERASURE):
                continue
            said = (words if words in (_FILLED, _EMPTY) else f'says "{words}"') + f" on line {line}"
            if meaning == NEGATIVE:
                doubts[words] = Doubt(words, said, _AS_STATUS)
            elif meaning == "regulation":
                doubts[words] = Doubt(words, f"{said}, although that row counts as {law}", _AS_LAW)
            elif meaning == PERHAPS_PARTIAL and kind == "erasure":
                doubts[words] = Doubt(words, f"{said}, which may ask for less than an erasure", _AS_PART)
            elif kind:
                doubts[words] = Doubt(words, f"{said}, although that row counts as {kind}", _AS_KIND)
    return list(doubts.values())


class _Unread:
    """A column that is not read. Its heading can give a cell a meaning, as "Verified" does to "No"."""

    def __init__(self, label: str, texts: set[str], law: str | None, has_kind: bool) -> None:
        self._law, self._has_kind = law, has_kind
        self._is_status, self._right = bool(STATUS.fullmatch(heading(label))), kind_of(label)
        self._denies = any(meaning == NEGATIVE for meaning, _ in mentions(gist(label)))
        self._approves = not self._denies and (
            self._right == "erasure" or bool(APPROVAL.search(folded(label)))
        )
        self._ticks = self._approves and any(YES.fullmatch(folded(text)) for text in texts)
        self._in_words = cache(self._find)

    def says(self, text: str) -> Iterator[tuple[str, str]]:
        """Yield each thing that a cell means, with the words that mean it."""
        if self._denies or self._approves or self._is_status or self._right:
            yield from self._answer(folded(text) or text)
        yield from self._in_words(gist(text))

    def _answer(self, word: str) -> Iterator[tuple[str, str]]:
        if self._denies and word not in ("", "-", "n a", "none", "null") and not NO.fullmatch(word):
            yield NEGATIVE, word if YES.fullmatch(word) else _FILLED
        elif (self._approves or self._is_status) and NO.fullmatch(word):
            yield NEGATIVE, word
        elif self._approves and (word == "pending" or (self._ticks and not word)):
            yield NEGATIVE, word or _EMPTY
        elif self._right and YES.fullmatch(word):
            yield self._right, word

    def _find(self, words: str) -> list[tuple[str, str]]:
        found = mentions(words, label=self._is_status or self._approves)
        if not self._has_kind and words in ("dsar", "dsar request"):
            found.append(("access", words))
        if self._law and (law := law_of(words)) and law != self._law:
            found.append(("regulation", law))
        return found
