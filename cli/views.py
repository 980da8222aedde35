"""Showing receipts and dry runs to people."""

from collections import Counter
from collections.abc import Iterable, Sequence

from rich.text import Text

from ..governance import Preview, Receipt, Verdict
from ..governance.erasure.preview import StorePreview
from ..governance.log.reports import Derived, Kind, StoreReport
from ..governance.receipts.coverage import in_words, sealing_in_words
from ..governance.receipts.features.review import COUNTS
from ..governance.receipts.ids import IdReport
from ..governance.receipts.vendor import vendor_only
from .output import Output, styled
from .status import Status

_ASK_VENDOR = "`quietus vendor-request` writes the request to send them."

_COLOURS = {Verdict.VERIFIED: "green", Verdict.UNKNOWN: "yellow", Verdict.STILL_PRESENT: "red"}


def verdict_words(verdict: Verdict) -> Text:
    return styled(verdict.replace("_", " "), _COLOURS[verdict])


def outcome(receipt: Receipt) -> Text:
    """Return a receipt's result in a few words. Only the proof of an erasure reads "downstream verified"."""
    if receipt.awaits_vendor:
        return styled("still present: only the vendor can erase the rest", "red")
    if receipt.verdict is not Verdict.VERIFIED:
        return verdict_words(receipt.verdict)
    if review := receipt.features.get("review"):
        return styled(f"reviewed, {review['kept']} kept" if review["found"] else "no hits found", "green")
    if receipt.derived and receipt.derived.remaining:
        return styled(f"own data verified, {receipt.derived.remaining} derived not erased", "yellow")
    if receipt.notice:
        return styled("own data verified, but seen as a speaker in other users' rows", "yellow")
    if not receipt.data_found:
        return styled("no data found", "cyan")
    if receipt.warning:
        unseen = sum(not each.data_found for each in receipt.ids)
        return styled(f"downstream verified, but no data under {unseen} of {len(receipt.ids)} ids", "yellow")
    if receipt.kind is Kind.CORRECTION:
        return styled("corrected, old versions gone", "green")
    if receipt.kind in (Kind.MEMORY, Kind.RETENTION):
        return styled("memories gone", "green")
    return styled("downstream verified", "green") if receipt.complete else styled("gone, not erased", "cyan")


def show_receipt(out: Output, receipt: Receipt) -> None:
    certificate = receipt.certificate
    out.line(styled("Result: ", "bold"), outcome(receipt))
    if receipt.notice:
        out.line(f"{receipt.notice}.")
    if review := receipt.features.get("review"):
        counts = _listed(f"{review[name]} {name}" for name in (*COUNTS, "outdated") if review[name])
        out.line(f"This receipt is about hits in other subjects' data: {counts or 'none found'}.")
    elif not receipt.data_found and receipt.verdict is Verdict.VERIFIED:
        out.line("Nothing was ever seen under this id, so this proves no erasure. Check its spelling.")
    elif receipt.kind is Kind.CORRECTION:
        out.line("This receipt is about the correction of one memory. It counts that memory's old versions.")
    elif receipt.kind in (Kind.MEMORY, Kind.RETENTION):
        out.line("This receipt is about some of the subject's memories. The others are kept.")
    elif Status.of_receipt(receipt) is Status.NO_PROOF:
        out.line(
            "The read-back was empty, but this is not an erasure's receipt. For one, forget the subject."
        )
    out.line("Scope: " if receipt.scope else "Subject: ", receipt.subject or "(not named in this copy)")
    if scope := receipt.features.get("scope"):
        out.line(f"People touched: {scope['people']:,}. They keep their other data.")
    _show_ids(out, receipt.ids, receipt.warning)
    if certificate.requested_by:
        out.line("Requested by: ", certificate.requested_by)
    out.line(f"Receipt: {certificate.certificate_id} ({receipt.kind}, {certificate.issued_at})")
    if receipt.follows:
        out.line(f"Follows: {receipt.follows}")
    for store in receipt.stores:
        store_heading(out, store)
        out.table(
            ["copy class", "found before", "remaining", "verdict"],
            [(c.name, c.found_before, c.remaining, verdict_words(c.verdict)) for c in store.copies],
        )
        show_reasons(out, store)
        _show_vendor_only(out, store)
        if store.backups_expire_by:
            out.line(f"Its backups expire by {store.backups_expire_by}.")
    for scrub in receipt.scrubs:
        removed = f": it removed {_listed(map(in_words, scrub.removed))}" if scrub.removed else ""
        out.line(f"Scrubbed since: {scrub.store}, at {scrub.at} (scrub {scrub.id}){removed}")
    for sentence in sealing_in_words(receipt.sealing) if receipt.sealing else ():
        out.line(sentence)
    _show_derived(out, receipt.derived)
    show_not_covered(out, receipt)


def show_receipts(out: Output, receipts: Sequence[Receipt]) -> None:
    for each in receipts:
        if each.warning and out.as_json:
            out.note(f"quietus: receipt {each.certificate.certificate_id}: {each.warning}")
    out.table(
        ["issued", "subject", "kind", "result", "receipt"],
        [
            (
                c.issued_at,
                receipt.subject,
                "probe" if receipt.probe else receipt.kind,
                outcome(receipt),
                c.certificate_id,
            )
            for receipt in receipts
            for c in [receipt.certificate]
        ],
    )


def show_preview(out: Output, preview: Preview) -> None:
    out.line(styled("Dry run: nothing was changed.", "bold"))
    _show_ids(out, preview.ids, preview.warning)
    for store in preview.stores:
        store_heading(out, store)
        out.table(
            ["copy class", "found"],
            [(c.name, "not read" if c.found is None else c.found) for c in store.copies],
        )
        show_reasons(out, store)
    _show_derived(out, preview.derived)
    if preview.people is not None:
        out.line()
        out.line(f"People touched: {len(preview.people):,}. They keep their other data.")
        for person in preview.people:
            out.line("  ", person)
    out.line()
    if preview.holds:
        out.line(styled("A legal hold would refuse this erasure: ", "bold"), _listed(preview.holds))
    if not preview.data_found:
        out.line("No data found in what could be read. Check the id's spelling.")
    out.line(f"To erase only if nothing changes meanwhile, pass --expected-manifest {preview.manifest_hash}")


def store_heading(out: Output, store: StoreReport | StorePreview) -> None:
    out.line()
    out.line(styled(f"Store {store.name}", "bold"), f" ({store.kind}, instance {store.instance})")


def show_reasons(out: Output, store: StoreReport | StorePreview) -> None:
    """Print each distinct reason once, with the copy classes that it applies to."""
    for reason in dict.fromkeys(copy.reason for copy in store.copies if copy.reason):
        names = _listed(copy.name for copy in store.copies if copy.reason == reason)
        out.line(styled(f"! {names}", "bold"), f" - {reason}")


def show_not_covered(out: Output, receipt: Receipt) -> None:
    out.line()
    out.line(f"Not covered: {_listed(map(in_words, receipt.not_covered))}")


def show_awaiting_vendor(out: Output, count: int) -> None:
    if count:
        out.line(f"Waiting only for a vendor: {count:,}. {_ASK_VENDOR}")


def _show_vendor_only(out: Output, store: StoreReport) -> None:
    for each in vendor_only([store]):
        if each.gone:
            out.line(styled("Gone, and read back: ", "green"), _listed(copy.name for copy in each.gone))
        remaining = _listed(f"{copy.name} ({copy.remaining})" for copy in each.remaining)
        out.line(styled(f"Only {each.vendor} can erase: ", "red"), remaining)
        out.line(_ASK_VENDOR)


def _show_ids(out: Output, ids: Sequence[IdReport], warning: str | None) -> None:
    """Print what each of several ids had. Under `--json`, the warning goes to standard error."""
    if len(ids) > 1:
        rows = [(each.id or "(not named in this copy)", "yes" if each.data_found else "no") for each in ids]
        out.table(["id", "data found"], rows)
    if warning and out.as_json:
        out.note(f"quietus: {warning}")
    elif warning:
        out.line(styled(warning, "yellow"))


def _show_derived(out: Output, derived: Derived | None) -> None:
    if not derived:
        return
    out.line()
    out.line(
        styled("Derived memories under other subjects", "bold"),
        f": {derived.count}, of which {derived.remaining} not erased. Subjects: {derived.subjects}.",
    )
    groups = Counter((each.state.replace("_", " "), each.receipt) for each in derived.memories)
    out.table(["state", "memories", "receipt"], [(state, n, by) for (state, by), n in groups.items()])
    if derived.remaining and not derived.requested:
        out.line("They are no part of this erasure. To erase them too, forget with --derived.")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(names)
