"""How far a reader has followed the log."""

from dataclasses import dataclass
from typing import Self

from ...ledger.transaction import View


@dataclass(frozen=True)
class Mark:
    size: int = 0
    last_leaf: bytes = b""

    @classmethod
    def of(cls, view: View) -> Self:
        return cls(size, view.node(0, size - 1)) if (size := view.size()) else cls()

    def stands_in(self, view: View) -> bool:
        """Whether the log still has the last entry that was read. After a restore it may not."""
        return not self.size or (self.size <= view.size() and view.node(0, self.size - 1) == self.last_leaf)
