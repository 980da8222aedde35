"""`hold`: legal holds."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option, Typer

from ..command import Target, command
from ..output import Output

commands = Typer(help="Keep data from being deleted or overwritten.")


@command(commands)
def add(
    out: Output,
    target: Target,
    reason: Annotated[str, Option("--reason", metavar="TEXT", help="Why. It is sealed until the release.")],
    subject: Annotated[str | None, Argument(metavar="[ID]", help="The person's id in the stores.")] = None,
    tag: Annotated[str | None, Option("--tag", metavar="TAG", help="Hold all that has this tag.")] = None,
) -> None:
    """Place a hold on a person or a tag, and print its id."""
    with target.ledger_only(subject) as governor:
        hold = governor.holds.add(subject, tag=tag, reason=reason)
        out.document(asdict(hold))
        out.line(hold.id)
        out.note(f"Deletes and overwrites are refused until `quietus hold release {hold.id}`.")


@command(commands, "list")
def list_holds(out: Output, target: Target) -> None:
    """List the holds in force."""
    with target.ledger_only() as governor:
        holds = governor.holds.list()
        out.document([asdict(hold) for hold in holds])
        if holds:
            rows = [(each.id, each.subject_id, each.tag, each.placed_at, each.reason) for each in holds]
            out.table(["hold", "subject", "tag", "placed", "reason"], rows)
        else:
            out.line("No hold stands.")


@command(commands)
def release(
    out: Output,
    target: Target,
    hold_id: Annotated[str, Argument(metavar="HOLD", help="From `quietus hold list`.")],
) -> None:
    """Release a hold."""
    with target.ledger_only() as governor:
        hold = governor.holds.release(hold_id)
        out.document(asdict(hold))
        out.line(f"Released {hold.id}.")
