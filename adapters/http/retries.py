"""Which of Quietus's calls wait for their turn, and are sent again when the store asks them to slow down.

| call | keeps to the share | waits |
|---|---|---|
| with a deadline: an erasure, an export | yes | until the deadline |
| inside `polling()` | to half of it, unless an erasure is waiting | never: its caller asks again later |
| inside `ahead_of_reads()` | yes | until the deadline of the reads that follow |
| a look-up: a GET, or inside `looking_up()` | no, since a user's call is waiting | `_PATIENCE` |
| any other, which may be a user's write | no | never, and it is sent once |
"""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Literal, TypeVar

import httpx
from tenacity import RetryCallState, Retrying, retry_if_result, wait_exponential

from ..copies import RateLimited
from .pacing import Account, Rate
from .retry_after import retry_after

T = TypeVar("T")

_PATIENCE = 2.0
_BACKOFF = wait_exponential(0.25, max=30)
"""The least pause after each refusal, which is all there is to go by if the store names none."""

_Purpose = Literal["poll", "erasure's poll", "look-up"]
_purpose: ContextVar[_Purpose | None] = ContextVar("purpose", default=None)
_reads_deadline: ContextVar[float | None] = ContextVar("reads_deadline", default=None)


def polling(*, for_erasure: bool = False) -> AbstractContextManager[None]:
    """Mark the calls inside as polls of queued work."""
    return _setting(_purpose, "erasure's poll" if for_erasure else "poll")


def looking_up() -> AbstractContextManager[None]:
    """Mark the calls inside as reads, which may be sent again whatever their method."""
    return _setting(_purpose, "look-up")


def ahead_of_reads(deadline: float) -> AbstractContextManager[None]:
    """Let the calls inside wait for their turn as long as the reads after them, which would take it."""
    return _setting(_reads_deadline, deadline)


def answer_due(deadline: float | None) -> float | None:
    """Return when to give up on a call that is sent now. One ahead of reads leaves them most of the time."""
    if (reads_deadline := _reads_deadline.get()) is None:
        return deadline
    now = time.monotonic()
    return now + (reads_deadline - now) / 4


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def send_within_limit(
    send: Callable[[], httpx.Response], method: str, deadline: float | None, account: Account, rate: Rate
) -> httpx.Response:
    """Send a call as the table above says. Raise `RateLimited` as soon as a wait is known not to fit."""
    if deadline is None:
        deadline = _reads_deadline.get()
    if deadline is not None:
        return _send_until(deadline, send, account, rate)
    if _purpose.get() == "erasure's poll":
        return _send_until(time.monotonic(), send, account, rate)
    if _purpose.get() == "poll":
        return _send_until(time.monotonic(), send, account, replace(rate, share=rate.share / 2))
    if _purpose.get() == "look-up" or method == "GET":
        return _send_until(time.monotonic() + _PATIENCE, send, account, None)
    response = send()
    account.learn(response.headers)
    heed(response, account)
    return response


def heed(response: httpx.Response, account: Account) -> None:
    """Pause an account for as long as the answer to a call that is not sent again asks."""
    if _asks_to_slow_down(response):
        account.pause(retry_after(response.headers) or 0)


def _send_until(
    deadline: float, send: Callable[[], httpx.Response], account: Account, rate: Rate | None
) -> httpx.Response:
    def send_in_turn() -> httpx.Response:
        while seconds := account.take_turn(rate):
            if time.monotonic() + seconds > deadline:
                raise RateLimited
            time.sleep(seconds)
        response = send()
        account.learn(response.headers)
        return response

    def pause_the_account(state: RetryCallState) -> None:
        assert state.outcome
        account.pause(max(retry_after(state.outcome.result().headers) or 0, _BACKOFF(state)))

    # The wait is the account's and not this call's, so that other threads keep it too.
    return Retrying(retry=retry_if_result(_asks_to_slow_down), after=pause_the_account)(send_in_turn)


def _asks_to_slow_down(response: httpx.Response) -> bool:
    status = response.status_code
    return status == 429 or (status == 503 and retry_after(response.headers) is not None)
