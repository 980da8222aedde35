"""`evidence` and `verify-evidence`."""

from typing import Annotated

from typer import Argument, Option, Typer

from ...governance.evidence import Evidence, verify_evidence, write_evidence
from ..command import Target, command
from ..inputs import about_stamps, checked_keys, named_anchors
from ..options import AnchorsOption, KeysOption, TsaCertOption
from ..output import Output, styled
from ..status import Status

commands = Typer()


@command(commands)
def evidence(
    out: Output,
    target: Target,
    folder: Annotated[str, Option("--out", metavar="DIR", help="A new folder for the bundle.")],
    start: Annotated[str | None, Option("--from", metavar="DATE", help="The first day, in UTC.")] = None,
    end: Annotated[str | None, Option("--to", metavar="DATE", help="The last day, included.")] = None,
) -> None:
    """Write a signed bundle for an auditor."""
    with target.ledger_only() as governor:
        with out.progress("Writing the bundle") as advance:
            result = write_evidence(governor.ledger, folder, start=start, end=end, progress=advance)
        _report(out, result, f"The bundle is in {folder}. Start with EVIDENCE.md.")


@command(commands, "verify-evidence")
def check_evidence(
    out: Output,
    folder: Annotated[str, Argument(metavar="DIR", help="The bundle.")],
    keys: KeysOption,
    anchors: AnchorsOption = None,
    tsa_cert: TsaCertOption = None,
) -> None:
    """Check a bundle offline, with no ledger."""
    trusted, outside = checked_keys(keys), named_anchors(anchors, tsa_cert)
    for line in about_stamps(outside):
        out.note(line)
    notes = [anchor.note for anchor in outside]
    with out.progress("Checking the bundle") as advance:
        result = verify_evidence(folder, trusted, notes, progress=advance)
    _report(out, result, "The bundle is genuine, and its report follows from its entries.")
    for explanation in result.lost_anchors:
        out.line(styled(explanation, "yellow"))
    if not notes:
        out.line("Pass --anchor with a checkpoint kept elsewhere to rule out a rewritten log.")
    elif result.unanchored:
        out.line(f"Entries newer than the latest anchor: {result.unanchored:,}. No anchor covers them.")


def _report(out: Output, result: Evidence, headline: str) -> None:
    out.document(result.to_dict())
    if not result.ok:
        out.status = Status.REFUSED
        out.line(styled("The ledger failed verification when this bundle was made.", "red"))
        out.table(["fault", "entry", "detail"], [(f.kind, f.entry, f.detail) for f in result.faults])
    out.line(headline)
    out.line(
        f"Entries: {result.entries:,}. Anchors: {result.anchors}. As of {result.as_of}. "
        f"Period: {result.start or 'the first entry'} to {result.end or 'the last entry'}."
    )
    if counts := [f"{n:,} {state.replace('_', ' ')}" for state, n in result.attention.items() if n]:
        out.line(styled(f"Needs attention: {', '.join(counts)}.", "red"))
