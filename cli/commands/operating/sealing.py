"""`seal` and `unseal`."""

from collections.abc import Sequence
from typing import Annotated

from typer import Option, Typer

from ....adapters.sealing import SealState
from ....governance.receipts.coverage import in_words
from ....governance.sealing.procedure import SealReport
from ....governance.validation import DEFAULT_TIMEOUT
from ...command import Target, command
from ...options import TimeoutOption
from ...output import Output
from ...status import Status

commands = Typer()

_DryRun = Annotated[bool, Option("--dry-run", help="Count the rows, and change nothing.")]


@command(commands)
def seal(
    out: Output,
    target: Target,
    dry_run: _DryRun = False,
    sole_writer: Annotated[
        bool,
        Option("--sole-writer", help="Your word, for the scrub, that every writer goes through Quietus."),
    ] = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Seal a store's older rows while its application runs, then scrub it."""
    with target.with_stores() as governor, out.progress("Sealing") as progress:
        reports = governor.seal(dry_run=dry_run, sole_writer=sole_writer, timeout=timeout, progress=progress)
    _show(out, reports, "sealed")


@command(commands)
def unseal(
    out: Output, target: Target, dry_run: _DryRun = False, timeout: TimeoutOption = DEFAULT_TIMEOUT
) -> None:
    """Put a sealed store back in the clear, so that plain Mem0 reads it."""
    with target.with_stores() as governor, out.progress("Unsealing") as progress:
        reports = governor.unseal(dry_run=dry_run, timeout=timeout, progress=progress)
    _show(out, reports, "unsealed")
    if any(each.state is SealState.UNSEALED for each in reports):
        out.note("Now take `seal` out of the application. To wrap with it seals again.")


def _show(out: Output, reports: Sequence[SealReport], done: str) -> None:
    out.document([each.to_dict() for each in reports])
    for report in reports:
        out.line(
            f"{report.store}: {report.state}. Memories and entities {done}: {report.converted:,}. "
            f"History rows {done}: {report.history_converted:,}. Still to be {done}: {report.remaining:,}."
        )
        if report.history_left:
            out.line(f"! History rows left as they were: {report.history_left:,}. See the manual on sealing.")
        if report.unreadable:
            out.line(
                f"! Subjects with rows that do not open: {report.unreadable_subjects:,}. "
                f"The first rows: {', '.join(report.unreadable)}"
            )
        if report.other_instances:
            out.line(
                f"  Yet to convert their own history, when they run: {', '.join(report.other_instances)}"
            )
        plan = report.scrub.plan if report.scrub else None
        for name, step in plan.remains.items() if plan else ():
            out.line(f"  May still hold the old words: {in_words(name)}. {step}")
        if report.problem:
            out.line(f"! {report.problem}")
            out.status = Status.REFUSED
