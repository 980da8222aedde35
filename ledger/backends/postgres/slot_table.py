"""Key slots in a table.

The server keeps an overwritten row in dead tuples, its WAL and its backups. So here a destroyed key
is beyond recovery only once the root key that wrapped it is retired.
"""

from ...keys.crypto import WRAPPED_SIZE
from ...schema import Sql


class SlotTable:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def get(self, first: int, count: int = 1) -> bytes:
        query = "SELECT slot, held FROM slots WHERE slot >= ? AND slot < ? ORDER BY slot"
        found: list[bytes] = []
        for slot, held in self._sql.execute(query, (first, first + count)).fetchall():
            if slot != first + len(found) or len(held) != WRAPPED_SIZE:
                break
            found.append(held)
        return b"".join(found)

    def put(self, first: int, data: bytes) -> None:
        self._sql.execute(
            "INSERT INTO slots SELECT CAST(? AS bigint) + n, "
            f"substring(? FROM n * {WRAPPED_SIZE} + 1 FOR {WRAPPED_SIZE}) "
            "FROM generate_series(0, CAST(? AS integer)) AS n "
            "ON CONFLICT (slot) DO UPDATE SET held = excluded.held",
            (first, data, len(data) // WRAPPED_SIZE - 1),
        )
