"""`attention`, `verify`, `verify-receipt` and `check-page`."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option, Typer

from ...governance import verify_receipt
from ...governance.anchors.publish import left_behind
from ...governance.log.reports import Verdict
from ...governance.receipts.browser.page import check_page
from ...governance.receipts.check import MAX_RECEIPT_BYTES
from ...governance.receipts.signed_page import SignedPage, is_page
from ..command import Target, command
from ..inputs import about_stamps, checked_keys, named_anchors, read_start
from ..options import AnchorsOption, KeysOption, ScopeOption, TsaCertOption
from ..output import Output, styled
from ..status import Status
from .erasure import report_receipt

commands = Typer()


@command(commands)
def attention(
    out: Output,
    target: Target,
    no_stores: Annotated[bool, Option("--no-stores", help="Do not open or try the stores.")] = False,
) -> None:
    """List what needs attention."""
    tries_stores = target.deployment.config.stores and not no_stores
    with target.with_stores() if tries_stores else target.ledger_only() as governor:
        found = governor.attention()
        out.array(each.to_dict() for each in found)
        if found:
            rows = [(e.kind, e.date, e.reference or e.receipt or e.name, e.message) for e in found]
            out.table(["kind", "date", "about", "what"], rows)
        else:
            out.line("Nothing needs attention.")


@command(commands)
def verify(
    out: Output,
    target: Target,
    keys: KeysOption = None,
    anchors: AnchorsOption = None,
    tsa_cert: TsaCertOption = None,
) -> None:
    """Check the whole ledger."""
    with target.ledger_only() as governor:
        trusted, outside = checked_keys(keys), named_anchors(anchors, tsa_cert)
        lost = left_behind(governor.ledger, outside)
        standing = [anchor for anchor in outside if anchor not in lost]
        notes = [anchor.note for anchor in standing]
        with out.progress("Checking entries") as advance:
            result = governor.ledger.verify(keys=trusted, anchors=notes, progress=advance)
        newer = result.entries - max((each.size for each in standing), default=0) if result.ok else None
        files = [{**anchor.to_dict(), "lost_in_restore": anchor in lost} for anchor in outside]
        out.document({"ok": result.ok, **asdict(result), "unanchored_entries": newer, "anchor_files": files})
        if not result.ok:
            out.status = Status.REFUSED
            out.line(styled("The ledger failed verification.", "red"))
            out.table(["fault", "entry", "detail"], [(f.kind, f.entry, f.detail) for f in result.faults])
            return
        out.line(styled("The ledger is intact.", "green"))
        out.line(
            f"Entries: {result.entries:,}. Anchors: {result.anchors}. "
            f"Writes without an outcome: {result.unsettled_writes:,}."
        )
        for anchor, restore in lost.items():
            out.line(styled(f"The log no longer extends {anchor.file}: {restore}.", "yellow"))
        if outside:
            caveat = " A rollback or a rewrite of those would not show." if newer else ""
            out.line(f"Entries newer than the latest anchor: {newer:,}.{caveat}")
        for line in about_stamps(outside):
            out.line(line)
        if not trusted:
            out.line("It was checked with its own key. Pass --key to rule out a substituted ledger.")
        if not outside:
            out.line("Pass --anchor with a checkpoint kept elsewhere to rule out a rollback.")


@command(commands, "verify-receipt")
def check_receipt(
    out: Output,
    file: Annotated[str, Argument(metavar="FILE", help="The receipt, or - for standard input.")],
    keys: KeysOption,
    subject: Annotated[str | None, Option(metavar="ID", help="It must be this person's.")] = None,
    scope: ScopeOption = None,
) -> None:
    """Check a receipt offline, with no ledger."""
    trusted = checked_keys(keys)
    document = read_start(file, MAX_RECEIPT_BYTES)
    receipt = verify_receipt(document, trusted, subject_id=subject, scope=scope)
    page = SignedPage.parse(document) if is_page(document) else None
    if page:
        (out.note if out.as_json else out.line)(f"The page is genuine. It says: {'. '.join(page.says)}")
    out.line("Its receipt says, as of its own date:" if page else "The receipt is genuine. It says:")
    report_receipt(out, receipt)
    if page and page.came_back:
        out.status = Status.of_verdict(Verdict.STILL_PRESENT)


@command(commands, "check-page", json=False)
def print_check_page(out: Output) -> None:
    """Print the HTML page that checks a certificate in a browser, offline."""
    out.stream.write(check_page().html)
