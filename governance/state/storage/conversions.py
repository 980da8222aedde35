"""Keeping a few subjects' writes back while their rows are sealed or unsealed.

A conversion reads a row and writes it again, so it would undo a change made in between. The fact
`conversion/<place>` names the batch's subjects until the batch ends, or its process does.
"""

import time
from collections.abc import Collection

from ....ledger.transaction import View
from ...errors import StoreRebuildingError
from ...log.entries import ConversionEntry, read_fact
from ...stores.governed import GovernedStore
from ...subjects import ANYBODY, SubjectRef

_POLL_SECONDS = 0.02


def conversion_fact(place: str) -> str:
    return f"conversion/{place}"


def batch_under_way(view: View, governed: GovernedStore) -> ConversionEntry | None:
    batch = read_fact(view, conversion_fact(governed.place), ConversionEntry)
    return batch if batch and governed.ledger.liveness.is_alive(batch.process) else None


def conflicts(batch: ConversionEntry | None, refs: Collection[SubjectRef]) -> bool:
    return bool(batch and (ANYBODY in refs or not set(refs).isdisjoint(batch.subjects)))


def wait_for_batch(governed: GovernedStore, until: float) -> None:
    while True:
        with governed.ledger.read() as view:
            if not batch_under_way(view, governed):
                return
        if time.monotonic() >= until:
            raise StoreRebuildingError(governed.name)
        time.sleep(_POLL_SECONDS)
