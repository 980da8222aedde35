"""`fides ...`: the requests that Fides has halted."""

from typing import Annotated

from typer import Argument, Option, Typer

from ....governance.fides.halts import Halts, HaltState
from ...command import Target, command
from ...output import Output

commands = Typer(help="See what Fides waits for, and let it go on.")


@command(commands, "list")
def list_halts(out: Output, target: Target) -> None:
    """List the requests for which Fides is halted."""
    with target.ledger_only() as governor:
        halts = [halt for _, halt in Halts(governor.ledger).outstanding() if halt]
    out.document([each.to_dict() for each in halts])
    out.table(
        ["Reference", "Request", "Fides", "May go on", "Token expires"],
        ([e.reference, e.status, e.state, "yes" if e.may_go_on else "no", e.expires[:16]] for e in halts),
    )


@command(commands)
def resume(
    out: Output,
    target: Target,
    reference: Annotated[str, Argument(help="Fides's id of the request.")],
    reason: Annotated[str, Option(metavar="TEXT", help="Why. Name nobody in it.")],
) -> None:
    """Let Fides go on without a verified erasure."""
    with target.ledger_only() as governor:
        halt = Halts(governor.ledger).waive(reference, reason=reason)
    out.document(halt.to_dict())
    if halt.state is HaltState.WAITING:
        out.line("Recorded. The sidecar tells Fides to go on.")
    elif halt.state is HaltState.RESUMED:
        out.line("Fides has gone on already.")
    else:
        out.line("Recorded. Fides can no longer be told: resubmit the request there, and it goes on.")
