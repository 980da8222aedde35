"""An account's rate limit, for a simulator: so many calls in each window, then 429 with `Retry-After`.

    refused, headers = simulator.rate_limit.admit()

The handler sends the headers with every answer, and answers 429 and does nothing if `refused`.
"""

import math
import threading
import time


class RateLimit:
    def __init__(self, calls=None, window=60.0, *, reported=True):
        """No `calls` is no limit. `reported` adds the `X-RateLimit-*` headers that Zep documents.

        Quietus goes by the reported window, so a test can shorten the minute.
        """
        self.calls, self.window, self.reported = calls, window, reported
        self.refused = 0
        self.admitted = []
        """How many calls each window let in."""
        self._ends, self._lock = 0.0, threading.Lock()

    def admit(self):
        """Count a call. Return whether it is refused, and the headers of its answer."""
        if self.calls is None:
            return False, {}
        with self._lock:
            if (now := time.time()) >= self._ends:
                self._ends = now + self.window
                self.admitted.append(0)
            refused, headers = self.admitted[-1] >= self.calls, {}
            if refused:
                self.refused += 1
                headers["retry-after"] = str(math.ceil(self._ends - now))
            else:
                self.admitted[-1] += 1
            if self.reported:
                headers["x-ratelimit-limit"] = str(self.calls)
                headers["x-ratelimit-remaining"] = str(self.calls - self.admitted[-1])
                headers["x-ratelimit-reset"] = f"{self._ends + 0.001:.3f}"  # Zep's are whole seconds.
            return refused, headers
