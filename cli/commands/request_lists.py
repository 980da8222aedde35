"""`requests import`: entering a list of requests, and reading a map of emails."""

from enum import StrEnum
from typing import Annotated, Any

from pydantic import TypeAdapter
from typer import Argument, Option, Typer

from ...governance.requests.intake import maps
from ...governance.requests.intake.lists import import_list, preview_list, refuse_problems
from ...governance.requests.intake.mapping import ListMapping
from ...governance.requests.intake.report import ColumnReading, Reading
from ...governance.requests.intake.tables import MAX_BYTES, ListError
from ...governance.requests.processing import Resolver
from ..command import Target, command
from ..inputs import read_start
from ..output import Output
from ..status import Status

commands = Typer()

MapOption = Annotated[str | None, Option("--map", metavar="FILE", help="A list of emails and their ids.")]
RegulationOption = Annotated[str, Option(metavar="GDPR|CCPA", help="Sets the due date, unless a row does.")]


class _DateOrder(StrEnum):
    dmy = "dmy"
    mdy = "mdy"


@command(commands, "import")
def import_(
    out: Output,
    target: Target,
    file: Annotated[str, Argument(metavar="FILE", help="A CSV or xlsx list.")],
    map_file: MapOption = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show how the list is read, and import nothing.")
    ] = False,
    column: Annotated[
        list[str] | None,
        Option(metavar="HEADING=FIELD", help="What a column gives, or `ignore`. Repeatable."),
    ] = None,
    value: Annotated[
        list[str] | None,
        Option(metavar="HEADING:VALUE=MEANING", help="What a value means, or `skip`. Repeatable."),
    ] = None,
    take_status: Annotated[
        list[str] | None, Option(metavar="STATUS", help="Skip the rows with any other status. Repeatable.")
    ] = None,
    mapping_file: Annotated[str | None, Option("--mapping", metavar="FILE", help="A saved mapping.")] = None,
    save_mapping: Annotated[
        str | None, Option(metavar="FILE", help="Save this reading for the next list.")
    ] = None,
    date_order: Annotated[_DateOrder | None, Option(help="How to read 03/04/2026.")] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="Of a CSV file, such as cp1252.")] = None,
    sheet: Annotated[str | None, Option(metavar="NAME", help="Of a workbook with several lists.")] = None,
    regulation: Annotated[
        str | None, Option(metavar="GDPR|CCPA", help="Sets the due date, unless a row does. GDPR by default.")
    ] = None,
) -> None:
    """Enter a list of requests: all of its rows, or none."""
    mapping = ListMapping.load(mapping_file) if mapping_file else ListMapping()
    mapping = mapping.with_typed(column or (), value or ())
    mapping = mapping.with_options(
        date_order=date_order and date_order.value, encoding=encoding, sheet=sheet, regulation=regulation
    )
    with target.ledger_only() as governor:
        desk, name, take, result = governor.requests, map_file, take_status or (), dict[str, Any]()
        try:
            resolver, name = map_resolver(map_file), file
            data = read_start(file, MAX_BYTES)
            with out.progress("Reading" if dry_run else "Importing") as advance:
                if dry_run:
                    reading = preview_list(desk, data, file, mapping=mapping, take_statuses=take)
                    refuse_problems(reading)
                else:
                    done = import_list(
                        desk, data, file, mapping=mapping, take_statuses=take, progress=advance
                    )
                    reading, result = done.reading, {"new": done.new, "known": done.known}
        except ListError as error:
            refuse_list(out, str(name), error)
            return
        _show(out, reading)
        if resolver and not dry_run:
            with out.progress("Matching emails"):
                found = desk.match_emails(resolver)
            result |= {"matched": found.matched, "unmatched": found.unmatched}
            out.line(f"Of the open requests with an email, {found.unmatched:,} still have no id.")
        if save_mapping:
            reading.mapping.save(save_mapping)
        out.document({**result, "reading": _as_json(reading)})
        if dry_run:
            out.line("Nothing was imported.")
        else:
            out.line(f"{done.new:,} new, {done.known:,} entered before. Next: quietus requests run --dry-run")


def map_resolver(name: str | None) -> Resolver | None:
    return None if name is None else maps.map_resolver(read_start(name, MAX_BYTES), name)


def refuse_list(out: Output, name: str, error: ListError) -> None:
    document: dict[str, Any] = {}
    if error.reading:
        _show(out, error.reading)
        document["reading"] = _as_json(error.reading)
    for line, problem in error.rows:
        out.note(f"{name}, line {line}: {problem}")
    out.note("quietus: nothing was changed. Correct these rows, and try again.")
    rows = [{"line": line, "problem": problem} for line, problem in error.rows]
    out.document({"error": {"code": error.code, "message": str(error), "rows": rows}, **document})
    out.status = Status.BAD_INPUT


def _show(out: Output, reading: Reading) -> None:
    out.table(["Column", "Read as", "Values"], map(_described, reading.columns))
    for sentence in reading.assumed:
        out.line(sentence)
    for each in reading.skipped:
        out.line(f'Skipped, since "{each.heading}" is "{each.value}": {each.where}.')
    out.line(reading.summary)


def _described(column: ColumnReading) -> tuple[str, str, str]:
    field = "dismissed" if column.dismissed else "ignored"
    values = (f'"{each.value}" = {each.meaning or "?"} ({each.rows:,})' for each in column.values)
    return column.heading, field if column.field == "ignore" else column.field, ", ".join(values)


def _as_json(reading: Reading) -> object:
    return TypeAdapter(Reading).dump_python(reading, mode="json")
