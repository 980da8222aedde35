"""`store`: the remedies that an `unknown` receipt names."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Typer

from ..command import Target, command
from ..output import Output

commands = Typer(help="Clear what keeps a receipt unknown.")


@command(commands, "list")
def list_instances(out: Output, target: Target) -> None:
    """List the store instances that the ledger knows."""
    with target.ledger_only() as governor:
        instances = governor.instances()
        out.document([asdict(each) for each in instances])
        if instances:
            out.table(
                ["instance", "name", "kind", "first seen", "retired"],
                [(i.instance, i.name, i.kind, i.first_seen, i.retired) for i in instances],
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
def purge_orphans(out: Output, target: Target) -> None:
    """Remove the history rows left by deletes from before Quietus was added."""
    with target.with_stores() as governor:
        with out.progress("Purging"):
            removed = governor.purge_orphans()
        out.document({"removed": removed})
        out.table(["store", "rows removed"], removed.items())
