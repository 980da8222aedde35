"""Keeping Quietus's own calls within an account's rate limit, which the application shares.

- A process has one `Account` for each host and credential, whatever the thread or the client.
- Nothing is paced until a limit is known: from the settings, or from the store's `X-RateLimit-*` headers.
- Processes count apart. What they have in common is the store's word on how many calls remain.
"""

import functools
import hashlib
import os
import threading
import time
from collections import deque
from dataclasses import dataclass

import httpx

from .retry_after import number_in, seconds_until

MOST_PER_MINUTE = 1_000_000
_MINUTE = 60.0
_LONGEST_PAUSE = 3600.0
"""A store that asks for more is asked again after this long, so that one wrong header cannot stop it all."""
_RESERVE = 0.1
"""The last part of a window's calls, which is left to the application whoever made the others."""
_UNIX_TIMES = 1e9
"""An `X-RateLimit-Reset` below this is a number of seconds."""


@dataclass(frozen=True)
class Rate:
    share: float = 0.5
    """The part of the limit that Quietus's own calls may use."""
    per_minute: int | None = None
    """The account's limit, for a store that does not report it."""


@dataclass
class _Window:
    """The period over which the store counts calls."""

    ends: float
    limit: float | None = None
    remaining: float | None = None
    used: int = 0
    """By this process's paced calls."""


class Account:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._paused_until = 0.0
        self._window = _Window(ends=0.0)
        self._last_minute = deque[float]()

    def take_turn(self, rate: Rate | None) -> float:
        """Count a call and return 0, or return the seconds to wait before asking again.

        With no `rate`, the call is not counted, and waits only for a pause that the store asked for.
        """
        with self._lock:
            now = time.monotonic()
            window = self._window_at(now)
            turn = max(self._paused_until, self._next_turn(rate, window, now) if rate else now)
            if turn > now:
                return turn - now
            if rate:
                window.used += 1
                if rate.per_minute:
                    self._last_minute.append(now)
            return 0.0

    def pause(self, seconds: float) -> None:
        with self._lock:
            self._paused_until = max(self._paused_until, time.monotonic() + min(seconds, _LONGEST_PAUSE))

    def learn(self, headers: httpx.Headers) -> None:
        """Note the limit that a response reports."""
        limit, reset = number_in(headers, "x-ratelimit-limit"), number_in(headers, "x-ratelimit-reset")
        if not limit or reset is None:
            return
        seconds = reset if reset < _UNIX_TIMES else seconds_until(reset, headers)
        if seconds <= 0:  # The answer comes from a window that has ended since.
            return
        with self._lock:
            now = time.monotonic()
            window = self._window_at(now)
            window.limit, window.remaining = limit, number_in(headers, "x-ratelimit-remaining")
            window.ends = now + min(seconds, _LONGEST_PAUSE)

    def _window_at(self, now: float) -> _Window:
        if now >= self._window.ends:
            self._window = _Window(now + _MINUTE, self._window.limit)
        return self._window

    def _next_turn(self, rate: Rate, window: _Window, now: float) -> float:
        turn = now
        if window.limit:
            reserve = window.limit * min(_RESERVE, 1 - rate.share)
            nearly_out = window.remaining is not None and window.remaining <= reserve
            if nearly_out or window.used >= _allowed(window.limit, rate):
                turn = window.ends
        if rate.per_minute:
            while self._last_minute and self._last_minute[0] <= now - _MINUTE:
                self._last_minute.popleft()
            if len(self._last_minute) >= (allowed := _allowed(rate.per_minute, rate)):
                turn = max(turn, self._last_minute[-allowed] + _MINUTE)
        return turn


def _allowed(limit: float, rate: Rate) -> int:
    return max(1, int(limit * rate.share))


def account_at(url: httpx.URL, credential: str) -> Account:
    with _accounts_lock:
        return _account(url.netloc, hashlib.sha256(credential.encode()).digest())


@functools.lru_cache(maxsize=4096)
def _account(host: bytes, credential: bytes) -> Account:
    return Account()


def _start_afresh() -> None:
    """In a forked child, drop the locks that the parent's other threads may have held."""
    global _accounts_lock
    _accounts_lock = threading.Lock()
    _account.cache_clear()


_accounts_lock = threading.Lock()
os.register_at_fork(after_in_child=_start_afresh)
