"""Writes that wait to be sent, joined into few statements, since the server plans each one anew.

Two writes change places only if they touch different rows: those of different tables, or with different
values in the first column, which every table's key starts with.
"""

import functools
import re
from collections import defaultdict
from typing import NamedTuple

_INSERT = re.compile(
    rb"(INSERT INTO (\w+) (?:\(subject, \w+\) )?VALUES )(\(%s(?:, %s)*\))( ON CONFLICT [^%]*)?"
)
_DELETE = re.compile(rb"DELETE FROM (unsettled(?= WHERE idx)|standing(?= WHERE name)) WHERE (\w+) = %s")
_OF_HEAD = re.compile(rb"UPDATE head SET (\w+) = %s")


class _Shape(NamedTuple):
    """A statement, as the text before, of and after its rows."""

    table: bytes
    start: bytes
    row: bytes
    end: bytes
    may_repeat_key: bool = False


class _Table:
    def __init__(self) -> None:
        self.statements: list[bytes] = []
        self._rows: dict[_Shape, list[bytes]] = defaultdict(list)
        self._touched: dict[bytes, _Shape] = {}

    def add(self, shape: _Shape, values: tuple[bytes, ...]) -> None:
        key = bytes(values[0])  # An older psycopg gives a bytearray.
        earlier = self._touched.get(key)
        if earlier and not (earlier == shape and shape.may_repeat_key):
            self.end_statements()
        self._touched[key] = shape
        self._rows[shape].append(shape.row % values)

    def end_statements(self) -> None:
        self.statements += [shape.start + b",".join(rows) + shape.end for shape, rows in self._rows.items()]
        self._rows.clear()
        self._touched.clear()


class WriteBuffer:
    def __init__(self) -> None:
        self._tables: dict[bytes, _Table] = defaultdict(_Table)
        self._head: dict[bytes, bytes] = {}
        """The last value given to each column of the one row in `head`."""

    def __bool__(self) -> bool:
        return bool(self._tables or self._head)

    @staticmethod
    def accepts(template: bytes) -> bool:
        return _shape(template) is not None

    def add(self, template: bytes, values: tuple[bytes, ...]) -> None:
        """Add a statement that the buffer accepts, with its values as SQL literals."""
        shape = _shape(template)
        assert shape
        if shape.row:
            self._tables[shape.table].add(shape, values)
        else:
            self._head[shape.start] = values[0]

    def take(self) -> list[bytes]:
        """Return the statements, and empty the buffer."""
        statements = []
        for table in self._tables.values():
            table.end_statements()
            statements += table.statements
        if self._head:
            statements.append(b"UPDATE head SET " + b",".join(map(b" = ".join, self._head.items())))
        self._tables.clear()
        self._head.clear()
        return statements


@functools.lru_cache(1024)
def _shape(template: bytes) -> _Shape | None:
    if match := _INSERT.fullmatch(template):
        return _Shape(match[2], match[1], match[3], match[4] or b"", may_repeat_key=not match[4])
    if match := _DELETE.fullmatch(template):
        return _Shape(match[1], b"DELETE FROM %s WHERE %s IN (" % match.groups(), b"%s", b")")
    if match := _OF_HEAD.fullmatch(template):
        return _Shape(b"head", match[1], b"", b"")
    return None
