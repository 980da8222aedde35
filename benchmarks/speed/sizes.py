"""How much work each measure does."""

from dataclasses import dataclass

ADDS_PER_SUBJECT = 10
"""In every filled ledger, so that a forget has as much to do in a large one as in a small one."""


@dataclass(frozen=True)
class Sizes:
    rounds: int = 7
    adds: int = 300
    adds_when_filled: int = 60
    adds_per_thread: int = 50
    searches: int = 100_000
    forgets: int = 10
    listed: int = 1_000
    small: int = 10_000
    medium: int = 100_000
    large: int = 1_000_000
    disk_adds: int = 5_000
    subjects: int = 100
    connections: int = 64
    slow_connections: int = 256
    seconds: float = 1.5
    soak_seconds: float = 600
    soak_samples: int = 60


FULL = Sizes()
QUICK = Sizes(
    rounds=1,
    adds=20,
    adds_when_filled=10,
    adds_per_thread=2,
    searches=2_000,
    forgets=2,
    listed=4,
    small=200,
    medium=400,
    large=1_000,
    disk_adds=100,
    subjects=10,
    connections=4,
    slow_connections=8,
    seconds=0.15,
    soak_seconds=1,
    soak_samples=4,
)
