"""What a store says of its scrub: the procedure that rewrites the storage in which deleted rows linger.

Around a scrub that `rebuilds`, governance promises an adapter this much:

- `scrub` runs in one process at a time, once every wrapped write and erasure at that place has ended. None
  starts until `reopen` has returned in that process. Reads go on.
- Every other client gets `reopen` before its next write, and soon even if it only reads. That is never
  during a rebuild, but other clients may be writing, and this one reading.
- If `scrub` raises or its process is killed, one client gets `reopen` while writes are still held back. It
  may have been made after the kill, so its constructor may have created an empty collection.

In return, `reopen` finishes or undoes an interrupted `scrub` from what it finds in the store, raises if it
cannot, and otherwise changes nothing there. `scrub` is safe to run again. `scrub_plan` is quick, changes
nothing, and gives the same `rebuilds` for every client of a store.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ScrubPlan:
    does: str
    """The procedure, as a sentence for the operator."""
    locks: str
    """What waits while it runs, as a sentence for the operator."""
    removes: tuple[str, ...] = ()
    """The names under `not_covered` that stop applying to whoever was erased before it."""
    remains: Mapping[str, str] = field(default_factory=dict)
    """By its name under `not_covered`: the operator's step for what the scrub cannot reach."""
    rebuilds: bool = False
    """It copies the live rows, so no write may run meanwhile, and every client must `reopen` afterwards."""
    needs_sole_writer: bool = False
    """It rebuilds on a server, where only the operator can know that every writer is wrapped."""
