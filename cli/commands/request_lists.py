"""`requests import`: entering a list of requests, and reading a map of emails."""

from typing import Annotated, Literal

from typer import Argument, Option, Typer

from ...governance.requests.desk import Desk
from ...governance.requests.intake.lists import import_list, read_map
from ...governance.requests.intake.tables import MAX_BYTES, ListError
from ...governance.requests.processing import Resolver
from ..command import Target, command
from ..inputs import read_start
from ..output import Output
from ..status import Status

commands = Typer()

MapOption = Annotated[str | None, Option("--map", metavar="FILE", help="A list of emails and their ids.")]
RegulationOption = Annotated[str, Option(metavar="GDPR|CCPA", help="Sets the due date, unless a row does.")]


@command(commands, "import")
def import_(
    out: Output,
    target: Target,
    file: Annotated[str, Argument(metavar="FILE", help="A CSV or xlsx list.")],
    map_file: MapOption = None,
    date_order: Annotated[Literal["dmy", "mdy"] | None, Option(help="How to read 03/04/2026.")] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="Of a CSV file, such as cp1252.")] = None,
    regulation: RegulationOption = "GDPR",
) -> None:
    """Enter a list of requests: all of its rows, or none."""
    with target.ledger_only() as governor:
        desk, name = governor.requests, map_file
        try:
            resolver, name = map_resolver(map_file), file
            with out.progress("Importing") as advance:
                intake = import_list(
                    desk,
                    read_start(file, MAX_BYTES),
                    file,
                    date_order=date_order,
                    encoding=encoding,
                    regulation=regulation,
                    progress=advance,
                )
        except ListError as error:
            refuse_list(out, str(name), error)
            return
        if resolver:
            _resolve_all(out, desk, resolver)
        out.document(vars(intake))
        out.line(f"{intake.new:,} new, {intake.known:,} entered before. Next: quietus requests run --dry-run")


def map_resolver(name: str | None) -> Resolver | None:
    if name is None:
        return None
    ids = read_map(read_start(name, MAX_BYTES), name)
    return lambda email: ids.get(email, [])


def _resolve_all(out: Output, desk: Desk, resolver: Resolver) -> None:
    waiting = [request for request in desk.list() if not request.status.closed]
    with out.progress("Matching emails") as advance:
        for done, request in enumerate(waiting):
            advance(done, len(waiting))
            ids = resolver(request.email.casefold()) if request.email else ()
            if set(ids) - set(request.subject_ids):
                desk.resolve(request.reference, *request.subject_ids, *ids)


def refuse_list(out: Output, name: str, error: ListError) -> None:
    for line, problem in error.rows:
        out.note(f"{name}, line {line}: {problem}")
    out.note("quietus: nothing was changed. Correct these rows, and try again.")
    rows = [{"line": line, "problem": problem} for line, problem in error.rows]
    out.document({"error": {"code": error.code, "message": str(error), "rows": rows}})
    out.status = Status.BAD_INPUT
