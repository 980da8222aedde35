"""`receipts`, `log`, `key` and `checkpoint`: what the ledger holds."""

from typing import Annotated

from typer import Option, Typer

from ...ledger.tlog.entry import Entry
from ..command import Target, command
from ..options import OptionalSubject, ScopeOption
from ..output import Output, printable
from ..views import show_receipts

commands = Typer()
_SUMMARY = ("kind", "effect", "status", "verdict", "name", "instance", "id", "settles", "removed")


@command(commands)
def receipts(
    out: Output,
    target: Target,
    subject: OptionalSubject = None,
    scope: ScopeOption = None,
    verdict: Annotated[
        str | None, Option(metavar="V", help="Only verified, unknown, still_present or not_verified.")
    ] = None,
    newest_first: Annotated[bool, Option("--newest-first", help="Turn the order round.")] = False,
    offset: Annotated[int, Option(min=0, metavar="N", help="Skip this many.")] = 0,
    limit: Annotated[int | None, Option(min=0, metavar="N", help="List at most this many.")] = None,
) -> None:
    """List receipts, oldest first."""
    with target.ledger_only(subject) as governor:
        with out.progress("Fetching receipts"):
            found = governor.receipts(
                subject, scope=scope, verdict=verdict, newest_first=newest_first, offset=offset, limit=limit
            )
        out.array(receipt.to_dict() for receipt in found)
        if found:
            show_receipts(out, found)
        else:
            out.line("No receipts.")


@command(commands)
def log(
    out: Output,
    target: Target,
    start: Annotated[int, Option(min=0, max=2**53, metavar="INDEX", help="The first entry to list.")] = 0,
) -> None:
    """List the ledger's entries, oldest first."""
    with target.ledger_only() as governor:
        entries = governor.ledger.entries(start)
        if out.as_json:
            out.array({"index": entry.index, **entry.fields} for entry in entries)
        else:
            out.stream.writelines(f"{printable(_summary(entry))}\n" for entry in entries)


@command(commands)
def key(out: Output, target: Target) -> None:
    """Print the public key that verifies receipts."""
    with target.ledger_only() as governor:
        out.document({"key": governor.ledger.verifier_key})
        out.line(governor.ledger.verifier_key)


@command(commands)
def checkpoint(out: Output, target: Target) -> None:
    """Print the signed checkpoint, to keep as an anchor."""
    with target.ledger_only() as governor:
        note = governor.ledger.checkpoint()
        out.document({"checkpoint": note})
        for line in note.splitlines():
            out.line(line)


def _summary(entry: Entry) -> str:
    details = [f"{name}={entry[name]}" for name in _SUMMARY if entry.get(name) is not None]
    subjects = [f"subject={ref[:12]}" for ref in entry.subjects[:1]]
    return f"{entry.index:>6}  {entry['at']}  {entry.type:<12}  {' '.join(subjects + details)}"
