"""Accounting for every object that the log holds as live: which of them has no read ever shown?

An empty read-back proves nothing about such an object, since the listing may skip it, lag behind it,
or be another store's. This module gathers what is known of each one, and `verdict` judges that.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from ..log.entries import DeletedByIdEntry, InventoryEntry, WriteEntry, of_type
from ..state.subject_log import RecordedObject, SubjectLog
from ..stores.governed import GovernedStore
from .observations import UnseenObject


@dataclass(frozen=True)
class Accounts:
    """One subject's recorded objects at one place, as one client finds them."""

    unseen: list[RecordedObject]
    same_clients: dict[str | None, int]
    """The clients shown to write to the reader's own store, each with its latest write that was seen."""
    clients_are_keys: bool
    """A client is a credential, so another client is no mere restart of this one."""

    listed_once: set[str | None]
    """The references that were listed, though perhaps as another client's row with the same id."""

    @classmethod
    def of(cls, log: SubjectLog, governed: GovernedStore) -> "Accounts":
        place, client, keys = governed.place, governed.client, governed.store.client_id_lasts
        since, inventories = log.last_verified_at(place), log.inventories(place)
        deletes = (each for each in of_type(log.entries, DeletedByIdEntry) if each.place == place)
        deleted = {reference: each.index for each in deletes for reference in each.objects}
        recorded = [
            each
            for each in log.recorded_objects(place)
            if each.index > max(since, deleted.get(each.reference or "", -1))
        ]
        unseen, same_clients, listed = [], {client: -1}, set[str | None]()
        readers_of = _readers(recorded, inventories)
        for each in recorded:
            readers = readers_of[each]
            if not readers and any(_showed(one, each) for one in inventories):
                listed.add(each.reference)
            if keys and each.reference is None:  # Rows without ids can only be counted.
                later = (one for one in inventories if one.since > each.index)
                readers |= {one.client for one in later if sum(one.found.values()) >= len(recorded)}
            if not readers:
                unseen.append(each)
            elif client in readers and each.reference:
                same_clients[each.client] = max(each.index, same_clients.get(each.client, -1))
        return cls(unseen, same_clients, keys, listed)

    def observed(
        self,
        absent: Collection[str],
        is_gone: Callable[[RecordedObject], bool],
        rivals: Collection[str],
        proven_at: int,
        reset: WriteEntry | None,
    ) -> Iterator[UnseenObject]:
        """Yield what is known of each unseen object. `rivals` are this process's other live clients."""
        for each in self.unseen:
            by_other_key = self.clients_are_keys and each.client and each.client not in self.same_clients
            if each.reference is None and each.client not in rivals and not by_other_key:
                continue  # With no id it cannot be missed. `SubjectLog.has_unseen_objects` covers it.
            writer_gone = each.client not in rivals and is_gone(each)
            if each.deleted_by_another and writer_gone:
                continue
            was_reset = (
                reset and reset.index > each.index and reset.client in (each.client, *self.same_clients)
            )
            yield UnseenObject(
                same_client=each.client in self.same_clients,
                writer_gone=writer_gone,
                absent_by_id=each.reference in absent,
                was_listed=each.reference in self.listed_once,
                later_write_seen=self.same_clients.get(each.client, -1) > each.index,
                proven_since=proven_at > each.index,
                may_be_deleted=each.may_be_deleted or bool(was_reset) or each.reference is None,
            )


def _readers(
    recorded: Sequence[RecordedObject], inventories: Sequence[InventoryEntry]
) -> dict[RecordedObject, set[str | None]]:
    """Return the clients whose reads have shown each object.

    Two stores that number their rows alike give out the same ids. So while different adds with one id
    are unseen, each client must show its own.
    """
    readers: dict[RecordedObject, set[str | None]] = {each: set() for each in recorded}
    for inventory in inventories:
        shown = [each for each in recorded if _showed(inventory, each)]
        adds: dict[str | None, set[object]] = defaultdict(set)
        for each in (each for each in shown if not readers[each]):
            adds[each.reference].update([each.client] * (not each.deleted_by_another))
        for each in shown:
            if (
                inventory.client == each.client
                or each.reference is None
                or adds[each.reference] <= {each.client}
            ):
                readers[each].add(inventory.client)
    return readers


def _showed(inventory: InventoryEntry, recorded: RecordedObject) -> bool:
    if set(recorded.subjects).isdisjoint(inventory.subjects):  # It was of another of the person's ids.
        return False
    if inventory.missed is None:  # A version 1 inventory says only whether it showed anything.
        return inventory.shown and inventory.index > recorded.index
    if inventory.since <= recorded.index:
        return inventory.index > recorded.write and recorded.reference in inventory.early
    if recorded.reference is None:
        return inventory.shown and inventory.client == recorded.client
    return recorded.reference not in inventory.missed
