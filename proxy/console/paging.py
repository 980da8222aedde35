"""Splitting a long list into pages."""

from dataclasses import dataclass
from math import ceil
from typing import Self

from .pages import Visit


@dataclass(frozen=True)
class Paging:
    total: int
    number: int
    last: int
    size: int

    @classmethod
    def of(cls, visit: Visit, total: int, size: int = 50) -> Self:
        """Return the page that the query asks for, or the nearest one that there is."""
        last, asked = max(1, ceil(total / size)), visit.text("page")[:9]
        return cls(total, min(max(1, int(asked)), last) if asked.isdecimal() else 1, last, size)

    @property
    def offset(self) -> int:
        return (self.number - 1) * self.size
