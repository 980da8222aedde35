"""`store` and `scrub`: the remedies that a receipt names."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option, Typer

from ...governance.receipts.coverage import in_words
from ...governance.scrub.procedure import ScrubReport, ScrubStatus
from ...governance.validation import DEFAULT_TIMEOUT
from ...ledger import QuietusError
from ..command import Target, command
from ..options import ScopeOption, TimeoutOption
from ..output import Output
from ..status import Status

commands = Typer(help="Clear what keeps a receipt unknown.")
scrub_command = Typer()

_Subject = Annotated[str, Argument(metavar="ID", help="The person's id in the store.")]
_Store = Annotated[str | None, Option("--store", metavar="NAME", help="Needed if there are several.")]


@command(commands, "list")
def list_instances(out: Output, target: Target) -> None:
    """List the store instances that the ledger knows."""
    with target.ledger_only() as governor:
        instances = governor.instances()
        out.document([asdict(each) for each in instances])
        if instances:
            out.table(
                ["instance", "name", "kind", "host", "first seen", "last seen", "liveness", "retired"],
                [
                    (i.instance, i.name, i.kind, i.host, i.first_seen, i.last_seen, i.liveness, i.retired)
                    for i in instances
                ],
            )
        else:
            out.line("No store has used this ledger yet. `quietus doctor` tries the configured ones.")


@command(commands)
def retire(
    out: Output,
    target: Target,
    instance: Annotated[str, Argument(metavar="INSTANCE", help="As the receipt names it.")],
) -> None:
    """Record that you have destroyed an instance's copies."""
    with target.ledger_only() as governor:
        governor.retire(instance)
        out.document({"retired": instance})
        out.line(f"Retired {instance}. Receipts no longer wait for it, unless it is written to again.")


@command(commands)
def retire_dead(out: Output, target: Target) -> None:
    """Record that the history of every dead process is destroyed."""
    with target.ledger_only() as governor:
        retired = governor.retire_dead()
        out.document({"retired": retired})
        for instance in retired:
            out.line(f"Retired {instance}")
        out.line("One that reappears is no longer retired." if retired else "There is nothing to retire.")


@command(commands)
def purge_orphans(out: Output, target: Target) -> None:
    """Remove the history rows left by deletes from before Quietus was added."""
    with target.with_stores() as governor:
        with out.progress("Purging"):
            removed = governor.purge_orphans()
        out.document({"removed": removed})
        out.table(["store", "rows removed"], removed.items())


@command(commands)
def unclaimed(
    out: Output, target: Target, subject: _Subject, store: _Store = None, scope: ScopeOption = None
) -> None:
    """List the rows that may be a person's, or another collection's or person's."""
    with target.with_stores() as governor:
        rows = governor.unclaimed(subject, store=store, scope=scope)
        out.document([row._asdict() for row in rows])
        if rows:
            out.table(["row", "class", "written", "scope", "text"], rows)
        else:
            out.line("No row is unclaimed.")


@command(commands)
def claim(
    out: Output,
    target: Target,
    subject: _Subject,
    rows: Annotated[list[str], Argument(metavar="ROW...", help="From `quietus store unclaimed`.")],
    ours: Annotated[bool, Option("--ours/--not-ours", help="Whether erasures here may remove the rows.")],
    scope: ScopeOption = None,
    store: _Store = None,
) -> None:
    """Say whose unclaimed rows are. This deletes nothing."""
    with target.with_stores() as governor:
        count = governor.claim(subject, rows, ours=ours, store=store, scope=scope)
        out.document({"claimed": count, "ours": ours})
        out.line(f"Recorded as {'ours' if ours else 'not ours'}: {count}. Now forget again.")


@command(scrub_command)
def scrub(
    out: Output,
    target: Target,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan, and change nothing.")] = False,
    sole_writer: Annotated[
        bool, Option("--sole-writer", help="Your word that every writer goes through Quietus.")
    ] = False,
    yes: Annotated[bool, Option("--yes", help="Do not ask first.")] = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Have each store rewrite the storage that keeps deleted rows."""
    with target.with_stores() as governor:
        reports = governor.scrub(dry_run=True, sole_writer=sole_writer, timeout=timeout)
        _show_plans(out.note if out.as_json else out.line, reports)
        if not dry_run and any(each.status is ScrubStatus.DUE for each in reports):
            if not yes and sys.stdin.isatty():
                out.note("Scrub now? [y/N]")
                if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                    raise QuietusError("nothing was scrubbed")
            with out.progress("Scrubbing"):
                reports = governor.scrub(sole_writer=sole_writer, timeout=timeout)
    out.document([each.to_dict() for each in reports])
    for report in reports:
        _show_result(out, report)
    if any(each.problem for each in reports):
        out.status = Status.REFUSED
    elif any(each.verified < each.rechecked for each in reports):
        out.status = Status.UNKNOWN


def _show_plans(say: Callable[[str], None], reports: Sequence[ScrubReport]) -> None:
    for report in reports:
        if (plan := report.plan) and report.erasures:
            say(f"{report.store}: people erased since the last scrub: {report.erasures}")
            say(f"  Does: {plan.does}")
            say(f"  Locks: {plan.locks}")
            if plan.removes:
                say(f"  Removes: {', '.join(map(in_words, plan.removes))}")


def _show_result(out: Output, report: ScrubReport) -> None:
    result = {
        ScrubStatus.SCRUBBED: f"scrubbed (scrub {report.id})",
        ScrubStatus.DUE: "a scrub is due. This was a dry run: nothing was changed",
        ScrubStatus.NOTHING_DUE: "nothing is due: no erasure there is waiting for a scrub",
        ScrubStatus.UNSUPPORTED: "this store has no scrub",
    }
    out.line(f"{report.store}: {result.get(report.status, report.status)}")
    if report.problem:
        out.line(f"! {report.problem}")
    if report.rechecked:
        out.line(f"  Rechecked: {report.rechecked}, of which verified: {report.verified}")
    for name, step in report.plan.remains.items() if report.plan and report.erasures else ():
        out.line(f"  Out of its reach: {in_words(name)}. {step}")
