"""Turning a table's rows into requests. All that is wrong with a row is said at once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from typing import Any, NamedTuple

from ...errors import InvalidInputError, InvalidSubjectError
from ...subjects import FIELD_NAME, subject_text
from ..model import Submission, reference_text
from .cells import Cell, address, identifier, text
from .choices import Choices
from .columns import full_row
from .dates import DateOrder, read_date
from .mapping import Field, key
from .tables import Table
from .vocabulary import WHOLE, folded

NO_REFERENCE = "derived"
_SCOPES = {key(each): each for each in ("run_id", "agent_id", "app_id", "org_id")}


class Row(NamedTuple):
    line: int
    cells: Sequence[Cell]
    values: Mapping[str, Any]
    """The fields that could be read."""


@dataclass
class Rows:
    wanted: list[Row] = field(default_factory=list)
    """The rows that are to be imported, even if they have faults."""
    submissions: dict[int, Submission] = field(default_factory=dict)
    faults: dict[int, str] = field(default_factory=dict)
    skipped: dict[tuple[str, str], list[int]] = field(default_factory=dict)
    """The lines, by the heading and the value that left them out."""


def read_rows(
    table: Table,
    found: Mapping[Field, Sequence[int]],
    choices: Mapping[int, Choices],
    order: DateOrder | None,
    regulation: str,
) -> Rows:
    parsers: dict[Field, Callable[[Cell], object]] = {
        "reference": _reference,
        "subject_id": _subject_id,
        "email": address,
        "name": partial(text, "name"),
        "received": partial(read_date, order=order),
        "scope": _scope,
    }
    statuses_first = sorted(choices.items(), key=lambda each: each[1].field != "status")
    steps: list[tuple[int, str, Callable[[Cell], object]]] = [
        *((at, each.field, each.meaning) for at, each in statuses_first),
        *((found[name][0], name, parse) for name, parse in parsers.items() if name in found),
    ]
    defaults = {name: "" for name in parsers if name not in found} | (
        {} if "kind" in found else {"kind": "erasure"}
    )
    rows = Rows()
    for line, written in table.rows:
        try:
            cells = full_row(table, written)
        except InvalidInputError as error:
            rows.faults[line] = str(error)
            continue
        values, faults = dict[str, Any](defaults), []
        for at, name, parse in steps:
            try:
                values[name] = parse(cells[at])
            except (InvalidInputError, InvalidSubjectError) as error:
                faults.append(str(error))
                continue
            if at in choices and values[name] == "skip":
                rows.skipped.setdefault((choices[at].heading, str(cells[at])), []).append(line)
                break
        else:
            if values.get("scope") and values.get("kind") == "erasure":
                values["kind"] = "scope"
            if "status" in values or "status" not in found:
                rows.wanted.append(Row(line, cells, values))
            if (submission := _submission(values, regulation, faults)) and not faults:
                rows.submissions[line] = submission
            else:
                rows.faults[line] = ". ".join(
                    [faults[0], *(each[0].upper() + each[1:] for each in faults[1:])]
                )
    return rows


def _submission(values: Mapping[str, Any], regulation: str, faults: list[str]) -> Submission | None:
    """Check the row as a whole. An unreadable field has a stand-in, so that the rest is checked."""
    subject_id, email = values.get("subject_id", "unread"), values.get("email", "un@read")
    if not subject_id and not email:
        faults.append("no subject: a request needs a subject id or an email")
        subject_id = "unread"
    try:
        return Submission.checked(
            values.get("reference") or NO_REFERENCE,
            received=values.get("received") or date.today(),
            subject_ids=[subject_id] if subject_id else [],
            email=email or None,
            name=values.get("name", "").strip() or None,
            kind=values["kind"] if {"kind", "scope"} <= values.keys() else "erasure",
            regulation=values.get("regulation", regulation),
            scope=values.get("scope") or None,
        )
    except (InvalidInputError, InvalidSubjectError) as error:
        faults.append(str(error))
        return None


def scope_named(cell: Cell) -> str | None:
    """Return the field that a cell names as a scope. "App" or "Agent" could be anything, and names none."""
    return _SCOPES.get(key(cell)) if isinstance(cell, str) else None


def _scope(cell: Cell) -> str:
    """Return the row's scope, or nothing for a person."""
    if scope := scope_named(cell):
        return scope
    if (words := folded(text("scope", cell))) and not WHOLE.fullmatch(words):
        if FIELD_NAME.fullmatch(name := str(cell).strip()) and words.endswith(" id"):
            return name
        raise InvalidInputError("the scope must be empty for a person, or an id's field, such as run_id")
    return ""


def _reference(cell: Cell) -> str:
    value = identifier("reference", cell)
    return value and reference_text(value)


def _subject_id(cell: Cell) -> str:
    value = identifier("subject id", cell)
    return value and subject_text(value)
