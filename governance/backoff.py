"""The one backoff: pauses that double, up to a limit."""

import time
from collections.abc import Iterator

from tenacity import RetryCallState, Retrying, retry_always, wait_exponential

_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 1.0
_MOST_DOUBLINGS = 40


def backoff_pause(attempts: int, first: float, longest: float) -> float:
    """Return the seconds to wait after this many attempts."""
    state = RetryCallState(Retrying(), None, (), {})
    state.attempt_number = min(attempts, _MOST_DOUBLINGS)
    return wait_exponential(first, longest)(state)


def backoff_attempts(until: float) -> Iterator[int]:
    """Yield 1 at once, then 2, 3 and so on after each pause, until the monotonic clock reaches `until`."""
    yield 1  # Most loops end here, and pay for no `Retrying`.
    pause = wait_exponential(_FIRST_PAUSE, _LONGEST_PAUSE)
    attempts = Retrying(
        retry=retry_always,
        wait=lambda state: max(0, min(pause(state), until - time.monotonic())),
        stop=lambda _: time.monotonic() >= until,
        retry_error_callback=lambda _: None,
    )
    for attempt in attempts:
        if (number := attempt.retry_state.attempt_number) > 1:
            yield number
        attempt.retry_state.set_result(None)
