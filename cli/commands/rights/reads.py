"""`reads`: who read a person's data, with every gap in that list."""

from typer import Typer

from ....governance.reads.answer import LIMIT, Read
from ...command import Target, command
from ...options import Subject
from ...output import Output

commands = Typer()


@command(commands)
def reads(out: Output, target: Target, subject: Subject) -> None:
    """List who read a person's data, and when."""
    with target.ledger_only(subject) as governor:
        found = governor.reads(subject)
    out.document(found.to_dict())
    if found:
        out.table(("Read at", "Actor", "Store", "Memories"), list(map(_row, found)))
    else:
        out.line("No read is recorded.")
    if not found.since:
        out.line("Reads are not logged on this ledger: turn on `log_reads`.")
    else:
        out.line(f"Complete since {found.since}{', but for these gaps:' if found.gaps else '.'}")
        for each in found.gaps:
            where = f" in {each.store}" if each.store else ""
            out.line(f"  {each.start or 'the start'} to {each.end or 'now'}{where}: {each.meaning}")
    out.line(f"Limit: {LIMIT}")


def _row(read: Read) -> list[str]:
    claimed = " (claimed)" if read.claimed_actor and not read.authenticated else ""
    return [read.at, f"{read.actor}{claimed}", read.store, ", ".join(read.memory_ids) or "none"]
