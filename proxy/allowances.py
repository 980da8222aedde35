"""How many refused writes a relay records, so that a caller whom the store refuses cannot fill the log.

A write is recorded before the store can refuse it, so the only way to record less is to send less. A
caller who has used up their allowance is turned away, and nothing of theirs is recorded or sent.

Credentials cost nothing to invent, so those that the store has never accepted also share an allowance. Once
strangers have used that up, a newcomer gets in by credentials that the store accepts for a read.
"""

import hashlib
import re
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from .refusals import Refusal

FOR_A_WRITER, FOR_A_NEWCOMER, FOR_ALL_NEWCOMERS = 1000, 50, 100
_NEWCOMER_SECONDS, _WRITER_SECONDS = 60, 1
_REMEMBERED = 10_000
_CREDENTIAL = re.compile("auth|cookie|secret|(?<!quietus-)token|(?<!idempotency-)key")


@dataclass(slots=True)
class _Allowance:
    most: int
    seconds_for_one: float
    used: float = 0
    at: float = field(default_factory=time.monotonic)

    def left(self) -> float:
        now = time.monotonic()
        self.used, self.at = max(0, self.used - (now - self.at) / self.seconds_for_one), now
        return self.most - self.used

    def use(self, count: int) -> None:
        self.left()
        self.used = min(self.most, self.used + count)

    def reserve_last(self) -> None:
        """Use the last one before its write has ended, or any number of writes could start on it."""
        if self.left() < 2:
            self.use(1)


@dataclass(frozen=True, slots=True)
class Caller:
    digest: bytes
    has_written: bool
    allowances: tuple[_Allowance, ...]

    def refused(self, subjects: int) -> None:
        """Count a refused write. One that names several subjects takes more room, and counts for more."""
        for allowance in self.allowances:
            allowance.use(min(max(subjects, 1), 10))


class Allowances:
    """One worker's count for one store. Use it only on the event loop."""

    def __init__(self) -> None:
        self._writers, self._newcomers = OrderedDict[bytes, _Allowance](), OrderedDict[bytes, _Allowance]()
        self._strangers = _Allowance(FOR_ALL_NEWCOMERS, _NEWCOMER_SECONDS)
        self._readers = _Allowance(FOR_ALL_NEWCOMERS, _NEWCOMER_SECONDS)

    async def admit(self, headers: Mapping[str, str], may_read: Callable[[], Awaitable[bool]]) -> Caller:
        """Return the caller who sent these headers, or raise if too many of their writes were refused."""
        credentials = sorted(pair for pair in headers.items() if _CREDENTIAL.search(pair[0]))
        digest = hashlib.sha256(repr(credentials).encode()).digest()
        if own := self._writers.get(digest):
            caller = Caller(digest, True, (own,))
        else:
            own = self._newcomers.get(digest) or _Allowance(FOR_A_NEWCOMER, _NEWCOMER_SECONDS)
            _remember(self._newcomers, digest, own)
            is_reader = self._strangers.left() < 1 <= own.left() and await may_read()
            caller = Caller(digest, False, (own, self._readers if is_reader else self._strangers))
        if any(allowance.left() < 1 for allowance in caller.allowances):
            why = "too many writes were refused, so this one was not forwarded. Check the API key, and wait"
            raise Refusal(429, "too_many_refused_writes", f"{why} a minute")
        for allowance in caller.allowances:
            allowance.reserve_last()
        return caller

    def accepted(self, caller: Caller) -> None:
        _remember(self._writers, caller.digest, _Allowance(FOR_A_WRITER, _WRITER_SECONDS))


def _remember(callers: OrderedDict[bytes, _Allowance], digest: bytes, allowance: _Allowance) -> None:
    callers[digest] = allowance
    callers.move_to_end(digest)
    if len(callers) > _REMEMBERED:
        callers.popitem(last=False)
