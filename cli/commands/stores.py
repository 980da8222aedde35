"""`store`: the remedies that an `unknown` receipt names."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option, Typer

from ..command import Target, command
from ..output import Output

commands = Typer(help="Clear what keeps a receipt unknown.")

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
def unclaimed(out: Output, target: Target, subject: _Subject, store: _Store = None) -> None:
    """List the rows that may be a person's, or another collection's or person's."""
    with target.with_stores() as governor:
        rows = governor.unclaimed(subject, store=store)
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
    store: _Store = None,
) -> None:
    """Say whose unclaimed rows are. This deletes nothing."""
    with target.with_stores() as governor:
        count = governor.claim(subject, rows, ours=ours, store=store)
        out.document({"claimed": count, "ours": ours})
        out.line(f"Recorded as {'ours' if ours else 'not ours'}: {count}. Now forget again.")
