"""What a store says of its scrub: the procedure that rewrites the storage in which deleted rows linger."""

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
