"""How large a list may be. A small file can describe a vast table, so its size alone is no limit."""

from collections.abc import Sequence

from ...errors import InvalidInputError
from ..desk import MAX_ROWS
from .cells import Cell, Damaged

MAX_BYTES = 50_000_000
MAX_LINES = 1_048_576
MAX_COLUMNS = 1_000
MAX_CELLS = 10_000_000
HEADER_WITHIN = 50

BEYOND = Damaged(f"is past column {MAX_COLUMNS:,}")
"""Stands for all of a row's cells past the last column that is read."""


class Budget:
    """Counts the cells and the characters that have been read from one file."""

    def __init__(self, max_cells: int = MAX_CELLS) -> None:
        self._max_cells, self._cells, self._characters = max_cells, 0, 0

    def spend(self, cells: int, characters: int = 0) -> None:
        self._cells += cells
        self._characters += characters
        if self._cells > self._max_cells:
            raise too_many_cells()
        if self._characters > MAX_BYTES:
            raise InvalidInputError(f"a list has at most {MAX_BYTES // 10**6} MB of text: split it")


def require_columns(line: int, header: Sequence[Cell]) -> None:
    if len(header) > MAX_COLUMNS:
        raise InvalidInputError(
            f"a list has at most {MAX_COLUMNS:,} columns, and line {line} has more: delete those on the right"
        )


def too_many_rows() -> InvalidInputError:
    return InvalidInputError(f"a list has at most {MAX_ROWS:,} rows: split it")


def too_many_cells() -> InvalidInputError:
    return InvalidInputError("the file has too many cells: delete unused columns and sheets, or split it")
