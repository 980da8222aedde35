"""`requests ...`: the request desk."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from ...governance import InvalidInputError
from ...governance.config.deployment import configured_resolver
from ...governance.receipts.ids import IdReport, unseen_ids_warning
from ...governance.requests.intake.tables import ListError
from ...governance.requests.model import Request, RequestStatus
from ...governance.requests.output import Folder
from ...governance.requests.processing import Answer
from ...governance.validation import DEFAULT_TIMEOUT
from ..command import Target, command
from ..options import TimeoutOption
from ..output import Output
from ..status import Status
from . import request_lists
from .request_lists import MapOption, RegulationOption, map_resolver, refuse_list

commands = Typer(help="Answer erasure and access requests.")
commands.add_typer(request_lists.commands)

Reference = Annotated[str, Argument(metavar="REF", help="The request's reference.")]
_EXITS = {
    RequestStatus.STILL_PRESENT: Status.STILL_PRESENT,
    RequestStatus.UNKNOWN: Status.UNKNOWN,
    RequestStatus.HELD: Status.REFUSED,
    RequestStatus.OPEN: Status.REFUSED,
    RequestStatus.UNMATCHED: Status.NO_PROOF,
}
"""A run exits with the status of the first of these states that any request is in."""


@command(commands)
def run(
    out: Output,
    target: Target,
    folder: Annotated[Path | None, Option("--out", metavar="DIR", help="For the certificates.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show what would happen; change nothing.")] = False,
    map_file: MapOption = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Answer every open request. Run it again to finish what is left."""
    if not (folder or dry_run):
        raise InvalidInputError("give --out DIR for the certificates, or --dry-run")
    deployment = target.deployment
    try:
        resolver = map_resolver(map_file) or configured_resolver(deployment.config)
    except ListError as error:
        refuse_list(out, str(map_file), error)
        return
    with target.with_stores() as governor:
        desk, files = (
            governor.requests,
            Folder(governor.store_set, folder) if folder and not dry_run else None,
        )
        if not dry_run:
            desk.expire(deployment.config.register_months)
        waiting = [request.reference for request in desk.list() if not request.status.closed]
        answers: list[Answer] = []
        ids: dict[str, Sequence[IdReport]] = {}
        deliver = files.deliver if files else None
        try:
            with out.progress("Looking" if dry_run else "Answering") as advance:
                for each in desk.run(
                    waiting, resolver=resolver, dry_run=dry_run, timeout=timeout, deliver=deliver
                ):
                    answers.append(Answer(each.request, each.problem))
                    ids[each.request.reference] = each.ids
                    advance(len(answers), len(waiting))
        finally:
            if files:
                with out.progress("Writing certificates") as advance:
                    files.make_whole({a.request.reference: a.problem or "" for a in answers}, advance)
    _report_run(out, answers, ids, None if dry_run else folder)


@command(commands, "list")
def list_(out: Output, target: Target) -> None:
    """List the requests by due date."""
    with target.ledger_only() as governor:
        requests = governor.requests.list()
        out.array(request.to_dict() for request in requests)
        out.table(
            ["reference", "kind", "person", "received", "due", "status"],
            ((r.reference, r.kind, r.subject_id or r.email, r.received, r.due, _status(r)) for r in requests),
        )


@command(commands)
def show(out: Output, target: Target, reference: Reference) -> None:
    """Show one request."""
    with target.ledger_only() as governor:
        _show(out, governor.requests.get(reference))


@command(commands)
def add(
    out: Output,
    target: Target,
    reference: Reference,
    subject: Annotated[str | None, Argument(metavar="[ID]", help="The person's id in the stores.")] = None,
    email: Annotated[str | None, Option(help="In place of an id, or beside it.")] = None,
    name: Annotated[str | None, Option(help="The person's name.")] = None,
    received: Annotated[datetime | None, Option(formats=["%Y-%m-%d"], help="Default: today.")] = None,
    kind: Annotated[str, Option(metavar="erasure|access", help="What is asked for.")] = "erasure",
    regulation: RegulationOption = "GDPR",
) -> None:
    """Enter one request."""
    with target.ledger_only() as governor:
        day = received.date() if received else None
        request = governor.requests.submit(
            reference, subject, email=email, name=name, received=day, kind=kind, regulation=regulation
        )
        _show(out, request)


@command(commands)
def resolve(
    out: Output,
    target: Target,
    reference: Reference,
    subjects: Annotated[list[str], Argument(metavar="ID...", help="Every id that the person has.")],
) -> None:
    """Say who a request is about."""
    with target.ledger_only() as governor:
        _show(out, governor.requests.resolve(reference, *subjects))


@command(commands)
def extend(
    out: Output,
    target: Target,
    reference: Reference,
    reason: Annotated[str, Option(metavar="TEXT", help="Why more time is needed. Name nobody in it.")],
) -> None:
    """Record the one extension of a deadline."""
    with target.ledger_only() as governor:
        _show(out, governor.requests.extend(reference, reason=reason))


@command(commands)
def close(out: Output, target: Target, reference: Reference) -> None:
    """Close a request that matched nobody as "no data held"."""
    with target.ledger_only() as governor:
        _show(out, governor.requests.close_unmatched(reference))


def _report_run(
    out: Output, answers: Sequence[Answer], ids: Mapping[str, Sequence[IdReport]], folder: Path | None
) -> None:
    """Print the requests that are still open, and a tally. No folder means that the run was a dry run."""
    out.array(
        {
            **each.request.to_dict(),
            "problem": each.problem,
            "ids": list(map(vars, ids[each.request.reference])),
        }
        for each in answers
    )
    if rows := [
        (a.request.reference, a.request.kind, " ".join(a.request.subject_ids), _status(a.request), a.problem)
        for a in answers
        if not a.request.status.closed
    ]:
        out.table(["reference", "kind", "ids", "status", "note"], rows)
    for reference, reports in ids.items():
        if warning := unseen_ids_warning(reports):
            out.line("! ", reference, f" - {warning}")
    counts = Counter(each.request.status for each in answers)
    tally = ", ".join(f"{count:,} {status.replace('_', ' ')}" for status, count in counts.most_common())
    out.line(tally or "No request is open", ".")
    if folder:
        out.line("Summary: ", folder / "summary.csv")
        out.status = next((code for status, code in _EXITS.items() if counts[status]), Status.OK)
    else:
        out.line("Dry run: nothing was changed. A run would answer those that are open.")


def _status(request: Request) -> str:
    return request.status.replace("_", " ") + ", overdue" * request.overdue


def _show(out: Output, request: Request) -> None:
    out.document(fields := request.to_dict())
    for name, value in {**fields, "status": _status(request)}.items():
        if value and name not in ("subject_id", "overdue"):
            text = ", ".join(value) if isinstance(value, tuple) else value
            out.line(name.replace("_", " ").capitalize(), ": ", text)
