"""`approvals`, `requests approve` and `requests decline`: what waits for a second person."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Typer

from ....governance import InvalidInputError
from ....governance.validation import DEFAULT_TIMEOUT
from ...command import Target, command
from ...options import TimeoutOption
from ...output import Output
from ...status import Status

commands = Typer(help="See what waits for a second person, or lift that rule.")
decisions = Typer()

_Reference = Annotated[
    str, Argument(metavar="REF", help="A request's reference, or an id from `quietus approvals list`.")
]


@command(commands, name="list")
def list_waiting(out: Output, target: Target) -> None:
    """List what waits for a second person, each with its preview."""
    with target.ledger_only() as governor:
        waiting, required = governor.approvals.list(), governor.approvals.required
    out.array(map(asdict, waiting))
    for each in waiting:
        out.line(f"{each.id}: {each.title}, asked for by {each.asked_by}. It lapses at {each.expires}.")
        if each.reference:
            out.line(f"  Request {each.reference}, due {each.due}")
        for line in each.preview:
            out.line(f"  {line.label}: {line.text}")
    if not waiting:
        out.line("Nothing waits." if required else "The two-person rule is off.")


@command(commands)
def off(out: Output, target: Target) -> None:
    """Lift the two-person rule for every process on the ledger, and void all that waits."""
    if target.deployment.config.approvals == 2:
        raise InvalidInputError(
            "first take `approvals = 2` out of quietus.toml, or it turns the rule on again"
        )
    with target.ledger_only() as governor:
        lifted = governor.approvals.turn_off()
    out.document({"lifted": lifted})
    out.line("The two-person rule is lifted." if lifted else "The two-person rule was off.")


@command(decisions)
def approve(
    out: Output, target: Target, reference: _Reference, timeout: TimeoutOption = DEFAULT_TIMEOUT
) -> None:
    """Approve and carry out what waits. It is recorded as done alone, with the ledger's keys."""
    opened = target.with_stores() if target.deployment.config.stores else target.ledger_only()
    with opened as governor, out.progress("Carrying it out"):
        done = governor.requests.approve(reference, timeout=timeout)
    out.document(done.to_dict())
    out.line(f"{done.id} is approved, and recorded as done alone with the ledger's keys.")
    if done.problem:
        out.line(f"It fell short: {done.problem}.")
        out.status = (done.verdict and Status.of_verdict(done.verdict)) or Status.REFUSED
    elif done.verdict:
        out.line(f"Its receipt is {done.verdict}.")
        out.status = Status.OK if done.data_found else Status.NO_PROOF


@command(decisions)
def decline(out: Output, target: Target, reference: _Reference) -> None:
    """End what waits, with nothing done. Its request stays open."""
    with target.ledger_only() as governor:
        governor.requests.decline(reference)
    out.document({"declined": True})
    out.line("Declined. Nothing was changed.")
