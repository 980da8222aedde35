"""`hold`: legal holds."""

from dataclasses import asdict, replace
from typing import Annotated

from typer import Argument, Option, Typer

from ...governance.holds import NOBODY_FOUND
from ...governance.subjects import SubjectId, in_scope
from ..command import Target, command
from ..options import ScopeOption
from ..output import Output

commands = Typer(help="Keep data from being deleted or overwritten.")


@command(commands)
def add(
    out: Output,
    target: Target,
    reason: Annotated[str, Option("--reason", metavar="TEXT", help="Why. It is sealed until the release.")],
    subject: Annotated[str | None, Argument(metavar="[ID]", help="The person's id in the stores.")] = None,
    tag: Annotated[str | None, Option("--tag", metavar="TAG", help="Hold all that has this tag.")] = None,
    scope: ScopeOption = None,
) -> None:
    """Place a hold on a person, a scope or a tag, and print its id."""
    with target.ledger_only(subject) as governor:
        hold = governor.holds.add(subject, tag=tag, reason=reason, scope=scope)
    if subject is not None and not hold.data_found:
        hold = replace(hold, data_found=_a_store_knows(target, in_scope(subject, scope)))
    out.document(asdict(hold))
    out.line(hold.id)
    out.note(NOBODY_FOUND if hold.data_found is False else "Deletes and overwrites are refused from now on.")


def _a_store_knows(target: Target, subject: SubjectId) -> bool:
    """The stores are opened only once the hold stands, since they may be down, or locked by the service."""
    try:
        with target.with_stores() as governor:
            return governor.holds.finds_data(subject)
    except Exception:
        return False


@command(commands, "list")
def list_holds(out: Output, target: Target) -> None:
    """List the holds in force."""
    with target.ledger_only() as governor:
        holds = governor.holds.list()
        out.document([asdict(hold) for hold in holds])
        if holds:
            rows = [
                (
                    each.id,
                    each.subject_id and in_scope(each.subject_id, each.scope),
                    each.tag,
                    each.placed_at,
                    each.reason,
                )
                for each in holds
            ]
            out.table(["hold", "subject", "tag", "placed", "reason"], rows)
        else:
            out.line("No hold stands.")


@command(commands)
def release(
    out: Output,
    target: Target,
    hold_id: Annotated[str, Argument(metavar="HOLD", help="From `quietus hold list`.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Only say which erasures would start.")] = False,
) -> None:
    """Release a hold, and say which erasures that starts."""
    with target.ledger_only() as governor:
        hold = governor.holds.release(hold_id, dry_run=dry_run)
        out.document(asdict(hold))
        out.line(f"{hold.id} still stands." if dry_run else f"Released {hold.id}.")
        for erasure in hold.starts or ():
            out.line(f"{'A release would start' if dry_run else 'This starts'} {erasure}.")
        if not hold.starts:
            out.line("No erasure was found waiting for this hold alone.")
