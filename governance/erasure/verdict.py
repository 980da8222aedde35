"""From what was seen to what may be said. Nothing here does I/O.

A class is verified only if it was read after the delete, was empty, and nothing casts doubt on
that. A reason is a stable code and a fixed sentence that names the remedy.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ...adapters.copies import Doubt
from ..receipts.receipt import CopyReport, StoreReport, Verdict

_REMEDIES = {
    "remains": "the read-back found data. Run forget; if it is still there, check that the store deletes",
    Doubt.STRANGE_ANSWER: "the store's answer was not empty, and in a form that Quietus does not know",
    Doubt.NO_READ_BACK: "the store cannot be read back. Give it a `get_all`, or its Adapter a Copy",
    Doubt.NO_ANSWER: "the store's answer was no list, or reported an error. Fix the store, then forget again",
    Doubt.HIDDEN_ERRORS: "this backend hides failed reads, and showed no control row. Check it, then recheck",
    Doubt.ORPHANS: "deletes from before the ledger left history that may be this subject's. "
    "Run `quietus store purge-orphans`, then forget again",
    Doubt.UNSCRUBBED_FILES: "Quietus cannot rewrite this embedded backend's files, which keep deleted rows. "
    "Use embedded Qdrant, or a server",
    Doubt.WHOLE_SUBJECTS_ONLY: "Quietus cannot delete one memory from this store. Forget its subject",
    Doubt.NOT_BY_ID: "this class cannot be searched for one memory: its rows lack the id, "
    "or the memory's subject is not known. Forget the subject",
    "failed": "the store raised {error}. Fix the store or its credentials, then forget again",
    "timed_out": "the store did not answer in time. Forget again, with a longer timeout",
    "unsettled_write": "a write for this subject may still land. Forget again once it has ended",
    "written_since": "the subject was written to during the delete, and old rows cannot be told from new. "
    "Delete again, or forget them",
    "readmitted": "the subject was readmitted meanwhile. Forget again",
    "held": "a legal hold keeps the bytes of deleted rows from being scrubbed. Recheck after its release",
    "nothing_shown": "the ledger shows live data, and the store showed none before the delete. "
    "Check its URL and key, run `quietus doctor`, then forget again",
    "not_read": "this instance may hold copies, and nobody has read it back. "
    "Forget again where it runs, with its key. If it is destroyed, run `quietus store retire {instance}`",
}


def reason(code: str, **details: str) -> str:
    return f"{code}: {_REMEDIES[code].format(**details)}"


@dataclass(frozen=True)
class Sighting:
    """One look at one copy class. `count` is None if the look failed."""

    count: int | None
    doubt: str | None = None
    """A reason."""


NO_SIGHTING = Sighting(None, reason("timed_out"))


def judge(name: str, found_before: int | None, after: Sighting, doubts: Sequence[str]) -> CopyReport:
    """`doubts` are the reasons that hold for the whole store."""
    if after.count:
        return CopyReport(
            name, found_before, after.count, Verdict.STILL_PRESENT, after.doubt or reason("remains")
        )
    if after.count == 0 and not after.doubt and not doubts:
        return CopyReport(name, found_before, 0, Verdict.VERIFIED, None)
    why = after.doubt or next(iter(doubts), NO_SIGHTING.doubt)
    return CopyReport(name, found_before, after.count, Verdict.UNKNOWN, why)


def not_read(name: str, kind: str, instance: str) -> StoreReport:
    copy = judge("all", None, Sighting(None, reason("not_read", instance=instance)), ())
    return StoreReport(name, kind, instance, copy.verdict, (copy,))


def explanation(stores: Sequence[StoreReport]) -> str | None:
    """Why the receipt is not verified, the worst first. None if it is."""
    classes: dict[tuple[str, str], list[str]] = {}
    for verdict in (Verdict.STILL_PRESENT, Verdict.UNKNOWN):
        for store in stores:
            for copy in store.copies:
                if copy.verdict is verdict:
                    classes.setdefault((store.name, str(copy.reason)), []).append(copy.name)
    return "; ".join(f"{store} ({', '.join(names)}) {why}" for (store, why), names in classes.items()) or None
