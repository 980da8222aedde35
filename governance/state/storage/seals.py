"""What an erasure's receipt says of sealing. Every doubt counts against "never in the clear"."""

from collections.abc import Collection, Sequence

from ....adapters.sealing import SealState
from ....ledger.tlog.entry import Entry
from ....ledger.transaction import View
from ...log.entries import (
    ConversionEntry,
    InstanceEntry,
    SealEntry,
    SurveyEntry,
    of_type,
    read_fact,
    read_facts,
)
from ...log.reports import InClear, KeyFate, SealedStore, SealingReport
from ...log.seals import last_key_of, seals
from ...subjects import SubjectRef
from ..subject_log import SubjectLog

BACKUPS_HOLD = ("ids", "times", "metadata", "text_lengths", "word_tokens", "turned_vectors")


def sealed_stores(
    view: View,
    log: SubjectLog,
    read: Collection[str],
    seen_in_clear: Collection[str],
    surely_read: Collection[str],
) -> tuple[SealedStore, ...]:
    """Report on each place that has been sealed, if it is among those read or the person was written there.

    The last two arguments name the places where the erasure saw a clear row, and where it would have.
    """
    if not (entries := seals(view)):
        return ()
    instances = read_facts(view, "instance", InstanceEntry)
    written = {write.intent.place for write in log.writes_with_copies}
    stores = []
    for entry in (each for each in entries if each.place in read or each.place in written):
        here = [each for each in instances if each.place == entry.place]
        if entry.place in seen_in_clear or _was_in_clear(entry, log):
            in_clear = InClear.YES
        elif entry.place in surely_read and _was_sealed_throughout(view, entry, log, here):
            in_clear = InClear.NEVER
        else:
            in_clear = InClear.UNKNOWN
        name = next((each.name for each in here if each.instance == entry.instance), entry.place)
        stores.append(SealedStore(name, entry.place, in_clear))
    return tuple(stores)


def sealing_report(
    view: View, refs: Sequence[SubjectRef], stores: tuple[SealedStore, ...]
) -> SealingReport | None:
    """Return what has become of the person's keys, or None if sealing has nothing to do with them."""
    keys = sorted((key for ref in refs if (key := last_key_of(view, ref))), key=lambda key: key.index)
    if not keys:
        return SealingReport(KeyFate.NONE, None, False, (), stores) if stores else None
    if not all(key.is_end for key in keys):
        return SealingReport(KeyFate.HELD, None, False, BACKUPS_HOLD, stores)
    root = keys[-1].root  # To retire it is to retire every earlier one.
    return SealingReport(
        KeyFate.DESTROYED, root, bool(view.fact(f"retired_key/{root}")), BACKUPS_HOLD, stores
    )


def _was_in_clear(entry: SealEntry, log: SubjectLog) -> bool:
    adds = [
        e.intent for e in log.writes_with_copies if e.intent.effect.adds and e.intent.place == entry.place
    ]
    earlier = (store for each in log.receipts if each.sealing for store in each.sealing.stores)
    return (
        any(each.index < entry.since for each in adds)
        or (not entry.state.seals_writes and any(each.index > entry.index for each in adds))
        or any(each.place == entry.place for each in of_type(log.entries, ConversionEntry))
        or any(each.place == entry.place and each.in_clear is InClear.YES for each in earlier)
    )


def _was_sealed_throughout(
    view: View, entry: SealEntry, log: SubjectLog, instances: Sequence[InstanceEntry]
) -> bool:
    """While a store is mixed, its searches are also sent in the clear. Older rows may have been anybody's."""
    survey = read_fact(view, f"survey/{entry.place}", SurveyEntry)
    intents = (write.intent for write in log.writes.values() if write.intent.place == entry.place)
    return (
        entry.state is SealState.SEALED
        and bool(survey and not survey.older_rows)
        and not any(each.older_copies for each in instances)
        and not any(_may_hide_clear_writes(each, entry) for each in view.facts_under("restore"))
        and all(each.index > entry.index for each in intents)
    )


def _may_hide_clear_writes(restore: Entry, seal: SealEntry) -> bool:
    """A restore loses the writes since its backup. They were sealed only if the place was so all along."""
    return bool(restore["journal"] != "whole" or seal.index >= restore["size"])
