"""Importing a list of requests. A file is taken whole or not at all."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from ...errors import NotFoundError
from ..desk import Desk
from ..model import Submission
from .dates import DateOrder
from .mapping import ListMapping
from .reader import Reader, request_table
from .report import Reading
from .rows import NO_REFERENCE
from .tables import ListError, Table

TEMPLATE = "reference,subject_id,email,name,received,regulation,kind\r\n"
"""An empty list. It has no example row, which somebody might leave in and so have erased."""

_TAKEN = "this reference belongs to a different request, in this list or the register: give each its own"


@dataclass(frozen=True)
class Imported:
    new: int
    known: int
    """Handed in before, and left as they are."""
    reading: Reading


def preview_list(
    desk: Desk,
    data: bytes,
    filename: str,
    *,
    mapping: ListMapping | None = None,
    take_statuses: Collection[str] = (),
) -> Reading:
    """Return how a file of requests would be read, with all its problems. Nothing is imported."""
    mapping = mapping or ListMapping()
    return read_requests(desk, request_table(data, filename, mapping), mapping, take_statuses)[0]


def import_list(
    desk: Desk,
    data: bytes,
    filename: str,
    *,
    mapping: ListMapping | None = None,
    take_statuses: Collection[str] = (),
    date_order: DateOrder | None = None,
    encoding: str | None = None,
    regulation: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Imported:
    """Import a file of requests, or raise `ListError` with every problem.

    With `take_statuses`, rows with any other status are skipped. The options after it override the mapping's.
    """
    mapping = (mapping or ListMapping()).with_options(
        date_order=date_order, encoding=encoding, regulation=regulation
    )
    reading, submissions = read_requests(desk, request_table(data, filename, mapping), mapping, take_statuses)
    refuse_problems(reading)
    intake = desk.submit_all(submissions, progress)
    return Imported(intake.new, intake.known, reading)


def refuse_problems(reading: Reading) -> None:
    if reading.problems:
        raise ListError(((each.line, each.problem) for each in reading.problems), reading)


def read_requests(
    desk: Desk, table: Table, mapping: ListMapping, take_statuses: Collection[str] = ()
) -> tuple[Reading, list[Submission]]:
    """Return how a table is read, and those of its requests that have no fault."""
    reader = Reader(table, mapping, [take_statuses] if isinstance(take_statuses, str) else take_statuses)
    rows, lines, submissions = reader.rows, [], []
    is_bare = reader.has_bare_references
    for row in rows.wanted:
        if submission := rows.submissions.get(row.line):
            if not row.values["reference"]:
                submission = replace(submission, reference=desk.reference_for(submission))
            elif is_bare:
                submission = _as_first_imported(desk, submission)
            lines.append(row.line)
            submissions.append(submission)
    rows.faults.update({lines[position]: _TAKEN for position in desk.conflicts(submissions)})
    return reader.report(), submissions


def _as_first_imported(desk: Desk, submission: Submission) -> Submission:
    """Version 1 did not read these references. A row that it imported must not become a second request."""
    try:
        earlier = desk.get(desk.reference_for(replace(submission, reference=NO_REFERENCE)))
    except NotFoundError:
        return submission
    return replace(submission, reference=earlier.reference)
