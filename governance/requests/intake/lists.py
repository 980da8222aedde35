"""Lists of requests, and maps from emails to ids. A file is taken whole or not at all."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ...errors import InvalidInputError, InvalidSubjectError
from ...subjects import subject_text
from ..desk import Desk, Intake
from ..model import Regulation, Submission
from .cells import Cell, address, identifier, text
from .columns import MAP, REQUESTS, fields, heading
from .dates import DateOrder, order_shown, read_date
from .tables import ListError, Table, read_table

_KINDS = {
    **dict.fromkeys(["erasure", "erase", "delete", "deletion", "forget", "righttobeforgotten"], "erasure"),
    **dict.fromkeys(["access", "export", "subjectaccess", "righttoknow"], "access"),
}
_REVEALING_VALUES = {
    "kind": {word for word in _KINDS if _KINDS[word] == "access"},
    "regulation": {"gdpr", "ccpa"},
}


def import_list(
    desk: Desk,
    data: bytes,
    filename: str,
    *,
    date_order: DateOrder | None = None,
    encoding: str | None = None,
    regulation: str = "GDPR",
    progress: Callable[[int, int], None] | None = None,
) -> Intake:
    """Import a file of requests, or raise `ListError` with every bad row.

    `regulation` applies to the rows that name none.
    """
    if date_order not in (None, "dmy", "mdy"):
        raise InvalidInputError("--date-order must be dmy or mdy")
    if regulation.upper() not in list(Regulation):
        raise InvalidInputError(f"--regulation must be {' or '.join(Regulation)}")
    table = read_table(data, filename, encoding, _is_request_header)
    if table is None:
        raise _no_header("received, and subject_id or email")
    columns = REQUESTS.columns(table)
    _refuse_doubtful_columns(table, columns, regulation)
    at = columns["received"]
    order = date_order or order_shown(cells[at] for _, cells in table.rows if at < len(cells))
    lines, submissions, bad = [], [], []
    for line, cells in table.rows:
        try:
            submissions.append(_submission(desk, fields(table, columns, cells), order, regulation))
            lines.append(line)
        except (InvalidInputError, InvalidSubjectError) as error:
            bad.append((line, str(error)))
    taken = "this reference belongs to a different request, in this list or the register: give each its own"
    bad += [(lines[position], taken) for position in desk.conflicts(submissions)]
    if bad:
        raise ListError(bad)
    return desk.submit_all(submissions, progress)


def read_map(data: bytes, filename: str, *, encoding: str | None = None) -> dict[str, list[str]]:
    """Return each casefolded email with its subject ids. A user who has no email is left out."""
    table = read_table(data, filename, encoding, lambda cells: len(MAP.find(cells)) == 2)
    if table is None:
        raise _no_header("email, and subject_id, user_id or id")
    columns, ids, bad = MAP.columns(table), dict[str, dict[str, None]](), []
    for line, cells in table.rows:
        try:
            row = fields(table, columns, cells)
            if email := address(row["email"]).casefold():
                ids.setdefault(email, {})[subject_text(identifier("subject id", row["subject id"]))] = None
        except (InvalidInputError, InvalidSubjectError) as error:
            bad.append((line, str(error)))
    if bad:
        raise ListError(bad)
    if not ids:
        raise InvalidInputError("the map has no emails, so it would match nobody")
    return {email: list(each) for email, each in ids.items()}


def _is_request_header(cells: Sequence[Cell]) -> bool:
    found = REQUESTS.find(cells)
    return "received" in found and ("subject id" in found or "email" in found)


def _no_header(needed: str) -> InvalidInputError:
    return InvalidInputError(f"no header row was found near the top. It needs these columns: {needed}")


def _refuse_doubtful_columns(table: Table, columns: Mapping[str, int], regulation: str) -> None:
    """Refuse a table with an ambiguous column.

    A misread heading could erase the wrong person, or someone who only asked for a copy.
    """
    headings, doubts = [heading(cell) for cell in table.header], []
    if "id" in headings and "subject id" not in columns:
        doubts.append("the column id could be a request's or a person's: call it reference or subject_id")
    if "subject" in headings and "email" in columns:
        doubts.append("the column subject could be an email's subject line: call it subject_id or topic")
    unread = set(range(len(headings))) - set(columns.values())
    for field, words in _REVEALING_VALUES.items():
        revealing = words - {regulation.casefold()}
        for at in sorted(unread) if field not in columns else ():
            if any(_word(cells[at]) in revealing for _, cells in table.rows if at < len(cells)):
                doubts.append(f"column {at + 1} seems to give the {field}: call it {field}, or remove it")
    if doubts:
        raise ListError([(table.line, "; ".join(doubts))])


def _word(cell: Cell) -> str:
    return heading(cell).removesuffix("request")


def _submission(desk: Desk, row: Mapping[str, Cell], order: DateOrder | None, regulation: str) -> Submission:
    reference = identifier("reference", row.get("reference", ""))
    subject_id = identifier("subject id", row.get("subject id", ""))
    kind = text("kind", row.get("kind", "erasure"))
    submission = Submission.checked(
        reference or "derived",
        received=read_date(row["received"], order),
        subject_ids=[subject_id] if subject_id else [],
        email=address(row.get("email", "")) or None,
        name=text("name", row.get("name", "")).strip() or None,
        kind=_KINDS.get(_word(kind), kind),
        regulation=text("regulation", row.get("regulation", "")) or regulation,
    )
    return submission if reference else replace(submission, reference=desk.reference_for(submission))
