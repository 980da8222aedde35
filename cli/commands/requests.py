"""`requests ...`: the request desk."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from ...governance import InvalidInputError
from ...governance.config.deployment import configured_resolver
from ...governance.receipts.ids import IdReport, unseen_ids_warning
from ...governance.requests.intake.dates import read_date
from ...governance.requests.intake.tables import ListError
from ...governance.requests.model import WAITING, Request, RequestKind, RequestStatus
from ...governance.requests.output import Folder
from ...governance.requests.processing import Answer, Oversight
from ...governance.validation import DEFAULT_TIMEOUT
from ..command import Target, command
from ..inputs import read_start
from ..options import TimeoutOption
from ..output import Output
from ..status import Status
from ..views import show_awaiting_vendor
from . import request_lists
from .request_lists import MapOption, RegulationOption, map_resolver, refuse_list
from .rights.answers import Reference
from .rights.answers import commands as answer_commands
from .rights.approvals import decisions

commands = Typer(help="Answer the requests that people make.")
commands.add_typer(request_lists.commands)
commands.add_typer(answer_commands)
commands.add_typer(decisions)

Scope = Annotated[
    str | None, Option(metavar="FIELD", help="To erase no user: the id's field, such as run_id.")
]
Reason = Annotated[str, Option(metavar="TEXT", help="Why. Name nobody in it.")]

_PEOPLE_SHOWN = 20
_MOST_PREVIEW_BYTES = 2**28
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
    preview: Annotated[
        str | None, Option("--as-previewed", metavar="FILE", help="Run only what this dry run's JSON shows.")
    ] = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Answer every open request. Run it again to finish what is left."""
    if not (folder or dry_run):
        raise InvalidInputError("give --out DIR for the certificates, or --dry-run")
    deployment, expected = target.deployment, None if preview is None else _confirmations(preview)
    try:
        resolver = map_resolver(map_file) or configured_resolver(deployment.config)
    except ListError as error:
        refuse_list(out, str(map_file), error)
        return
    with target.with_stores() as governor:
        desk, files = (
            governor.requests,
            Folder(governor.store_set, folder, deployment.config.issuer) if folder and not dry_run else None,
        )
        if not dry_run:
            desk.expire(deployment.config.register_months)
        waiting = [
            each.reference
            for each in desk.list(status=WAITING)
            if expected is None or each.reference in expected
        ]
        answers: list[Answer] = []
        ids: dict[str, Sequence[IdReport]] = {}
        people: dict[str, Sequence[str]] = {}
        deliver, dealt_with, awaiting_vendor = files.deliver if files else None, 0, 0
        try:
            with out.progress("Looking" if dry_run else "Answering") as advance:

                def show(paused: int = 0) -> None:
                    nonlocal dealt_with
                    dealt_with = max(dealt_with, len(answers) + paused)
                    advance(dealt_with, len(waiting))

                for each in desk.run_together(
                    waiting,
                    resolver=resolver,
                    dry_run=dry_run,
                    timeout=timeout,
                    deliver=deliver,
                    expected=expected,
                    oversight=Oversight(on_pause=show),
                ):
                    answers.append(Answer(each.request, each.problem, confirmation=each.confirmation))
                    ids[each.request.reference] = each.ids
                    if each.preview and each.preview.people is not None:
                        people[each.request.reference] = each.preview.people
                    awaiting_vendor += bool(each.receipt and each.receipt.awaits_vendor)
                    show()
        finally:
            if files:
                with out.progress("Writing certificates") as advance:
                    files.make_whole({a.request.reference: a.problem or "" for a in answers}, advance)
    _report_run(out, answers, ids, people, None if dry_run else folder)
    show_awaiting_vendor(out, awaiting_vendor)


@command(commands, "list")
def list_(
    out: Output,
    target: Target,
    status: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only with this status. Repeatable.")
    ] = None,
    kind: Annotated[str | None, Option(metavar="KIND", help="Only of this kind.")] = None,
    start: Annotated[str | None, Option("--from", metavar="DATE", help="Received on or after.")] = None,
    end: Annotated[str | None, Option("--to", metavar="DATE", help="Received on or before.")] = None,
    overdue: Annotated[bool, Option("--overdue", help="Only those past their due date.")] = False,
    search: Annotated[
        str | None, Option(metavar="TEXT", help="In references, names, emails and ids.")
    ] = None,
    offset: Annotated[int, Option(metavar="N", help="Skip this many.")] = 0,
    limit: Annotated[int | None, Option(metavar="N", help="Show at most this many.")] = None,
) -> None:
    """List the requests by due date."""
    with target.ledger_only() as governor:
        requests = governor.requests.list(
            status=status or None,
            kind=kind,
            received_from=_day(start),
            received_to=_day(end),
            overdue=overdue or None,
            search=search,
            offset=offset,
            limit=limit,
        )
        out.array(request.to_dict() for request in requests)
        out.table(
            ["reference", "kind", "person", "received", "due", "status"],
            ((r.reference, r.kind, _person(r), r.received, r.due, _status(r)) for r in requests),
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
    received: Annotated[str | None, Option(metavar="DATE", help="Default: today.")] = None,
    kind: Annotated[str, Option(metavar="|".join(RequestKind), help="What is asked for.")] = "erasure",
    regulation: RegulationOption = "GDPR",
    scope: Scope = None,
) -> None:
    """Enter one request."""
    with target.ledger_only() as governor:
        day = _day(received)
        request = governor.requests.submit(
            reference,
            subject,
            email=email,
            name=name,
            received=day,
            kind=kind,
            regulation=regulation,
            scope=scope,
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


@command(commands)
def withdraw(out: Output, target: Target, reference: Reference, reason: Reason) -> None:
    """Close a request that its person has taken back."""
    with target.ledger_only() as governor:
        _show(out, governor.requests.withdraw(reference, reason=reason))


@command(commands)
def refuse(out: Output, target: Target, reference: Reference, reason: Reason) -> None:
    """Close a request that will not be answered, with the ground."""
    with target.ledger_only() as governor:
        _show(out, governor.requests.refuse(reference, reason=reason))


@command(commands)
def reopen(out: Output, target: Target, reference: Reference, reason: Reason) -> None:
    """Open a closed request again."""
    with target.ledger_only() as governor:
        _show(out, governor.requests.reopen(reference, reason=reason))


@command(commands)
def correct(
    out: Output,
    target: Target,
    reference: Reference,
    received: Annotated[str | None, Option(metavar="DATE", help="The right date of receipt.")] = None,
    kind: Annotated[str | None, Option(metavar="KIND", help="What was really asked for.")] = None,
    regulation: Annotated[str | None, Option(metavar="GDPR|CCPA", help="The right regulation.")] = None,
    scope: Scope = None,
) -> None:
    """Correct what was entered wrongly. The due date follows."""
    with target.ledger_only() as governor:
        desk = governor.requests
        _show(
            out,
            desk.correct(reference, received=_day(received), kind=kind, regulation=regulation, scope=scope),
        )


@command(commands)
def history(out: Output, target: Target, reference: Reference) -> None:
    """Show what was done to a request."""
    with target.ledger_only() as governor:
        steps = governor.requests.history(reference)
        out.array(map(vars, steps))
        out.table(["at", "step", "status", "actor"], ([*vars(each).values()] for each in steps))


def _day(text: str | None) -> date | None:
    return None if text is None else read_date(text, None)


def _confirmations(name: str) -> dict[str, str]:
    try:
        rows = json.loads(read_start(name, _MOST_PREVIEW_BYTES))
        return {str(row["reference"]): str(row["confirmation"]) for row in rows}
    except (ValueError, TypeError, KeyError):
        raise InvalidInputError(
            f"{name} is not what `quietus requests run --dry-run --json` prints"
        ) from None


def _report_run(
    out: Output,
    answers: Sequence[Answer],
    ids: Mapping[str, Sequence[IdReport]],
    people: Mapping[str, Sequence[str]],
    folder: Path | None,
) -> None:
    """Print the requests that are still open, and a tally. No folder means that the run was a dry run."""
    out.array(
        {
            **each.request.to_dict(),
            "problem": each.problem,
            "confirmation": each.confirmation,
            "ids": list(map(vars, ids[each.request.reference])),
            "people": people.get(each.request.reference),
        }
        for each in answers
    )
    if rows := [
        (a.request.reference, a.request.kind, " ".join(a.request.subjects), _status(a.request), a.problem)
        for a in answers
        if not a.request.status.closed
    ]:
        out.table(["reference", "kind", "ids", "status", "note"], rows)
    for reference, reports in ids.items():
        if warning := unseen_ids_warning(reports):
            out.line("! ", reference, f" - {warning}")
    for reference, touched in people.items():
        more = f" and {len(touched) - _PEOPLE_SHOWN:,} more" if touched[_PEOPLE_SHOWN:] else ""
        out.line(reference, " touches the data of: ", ", ".join(touched[:_PEOPLE_SHOWN]) or "no user", more)
    counts = Counter(each.request.status for each in answers)
    tally = ", ".join(f"{count:,} {status.replace('_', ' ')}" for status, count in counts.most_common())
    out.line(tally or "No request is open", ".")
    if folder:
        out.line("Summary: ", folder / "summary.csv")
        out.status = next((code for status, code in _EXITS.items() if counts[status]), Status.OK)
    else:
        out.line("Dry run: nothing was changed. A run would answer those that are open.")


def _person(request: Request) -> str | None:
    return next(iter(request.subjects), request.email)


def _status(request: Request) -> str:
    return request.status.replace("_", " ") + ", overdue" * request.overdue


def _show(out: Output, request: Request) -> None:
    out.document(fields := request.to_dict())
    for name, value in {**fields, "status": _status(request)}.items():
        if value and name not in ("subject_id", "overdue"):
            text = ", ".join(value) if isinstance(value, tuple) else value
            out.line(name.replace("_", " ").capitalize(), ": ", text)
