"""`retention` and `forget-memory`."""

from typing import Annotated

from typer import Argument, Option, Typer

from ...governance import InvalidInputError
from ...governance.validation import DEFAULT_TIMEOUT
from ..command import Target, command
from ..options import RequestedByOption, TimeoutOption
from ..output import Output, styled
from ..status import Status
from ..views import show_receipt, show_receipts

commands = Typer()


@command(commands)
def retention(
    out: Output,
    target: Target,
    dry_run: Annotated[bool, Option("--dry-run", help="Count what is due, and change nothing.")] = False,
) -> None:
    """Erase the memories that are past their age."""
    deployment = target.deployment
    if not deployment.config.retention:
        raise InvalidInputError("there is no rule: add [[retention]] with older_than_days to quietus.toml")
    with target.with_stores() as governor, out.progress("Applying retention"):
        run = governor.apply_retention(deployment.config.retention, dry_run=dry_run)
    out.status = Status.of_verdict(run.verdict) if run.verdict else Status.OK
    out.document(run.to_dict())
    if dry_run:
        out.line(styled("Dry run: nothing was changed.", "bold"))
    out.line(f"Memories due: {run.due}")
    if run.held:
        out.line(f"Kept by a legal hold: {run.held} ({', '.join(run.holds)})")
    if run.restricted:
        out.line(f"Kept by a restriction: {run.restricted}")
    if run.receipts:
        show_receipts(out, run.receipts)
    for problem in dict.fromkeys(filter(None, (each.downstream_error for each in run.receipts))):
        out.line(f"! {problem}")
    if run.writes_still_queued:
        out.line(
            f"! The store has not said how {run.writes_still_queued} queued writes ended: run this again"
        )
    out.line(f"Not covered: memories older than the ledger, {run.writes_without_ids} writes without ids")
    if run.other_objects:
        out.line(f"Left, since they are not memories: {run.other_objects} users, threads or other objects")


@command(commands, "forget-memory")
def forget_memory(
    out: Output,
    target: Target,
    memory_id: Annotated[str, Argument(metavar="ID", help="The memory's id in its store.")],
    store: Annotated[str | None, Option(metavar="NAME", help="Default: whichever has it.")] = None,
    requested_by: RequestedByOption = "system",
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Erase one memory with its history, and sign a receipt."""
    with target.with_stores() as governor:
        with out.progress("Erasing and reading back"):
            receipt = governor.forget_memory(
                memory_id, store=store, requested_by=requested_by, timeout=timeout
            )
        out.status = Status.of_chosen_memories(receipt)
        out.document(receipt.to_dict())
        show_receipt(out, receipt)
