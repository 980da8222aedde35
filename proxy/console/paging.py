"""Splitting a long list into pages."""

from dataclasses import dataclass
from math import ceil
from typing import Self

from .pages import Visit

PAGE_SIZE = 50


def page_asked(visit: Visit) -> int:
    asked = visit.text("page")[:9]
    return max(1, int(asked)) if asked.isdecimal() else 1


@dataclass(frozen=True)
class Paging:
    total: int
    number: int
    last: int
    size: int

    @classmethod
    def of(cls, visit: Visit, total: int, size: int = PAGE_SIZE) -> Self:
        """Return the page that the query asks for, or the nearest one that there is."""
        last = max(1, ceil(total / size))
        return cls(total, min(page_asked(visit), last), last, size)

    @property
    def offset(self) -> int:
        return (self.number - 1) * self.size
