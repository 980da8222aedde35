"""The result of verifying a ledger."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fault:
    kind: str
    entry: int | None
    detail: str


@dataclass(frozen=True)
class Verification:
    entries: int
    anchors: int
    unsettled_writes: int
    faults: tuple[Fault, ...]

    @property
    def ok(self) -> bool:
        return not self.faults
