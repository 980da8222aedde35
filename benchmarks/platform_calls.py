"""Count the calls of erasures from a simulated Mem0 Platform project, and check each verdict.

Two users of the same size are erased. The first erasure also pays for indexing the project's feeds. Mem0
then purges both, and the first recheck pays for reading the feeds again.
"""

import argparse
import logging
import os
import sys
import tempfile
import time
from pathlib import Path

from rig import tally

from quietus.adapters.http.api import Api
from quietus.adapters.mem0.platform.store import Mem0Platform
from quietus.governance import Governor

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from kit.simulators import mem0_traffic
from kit.simulators.mem0_platform import KEY, Platform

MEMORIES = 10
MOST_ATTEMPTS = 1000


class CountingPlatform(Platform):
    """It keeps no replies, which for a million events would fill the memory."""

    calls = 0

    def answer(self, *request):
        self.calls += 1
        self.requests.clear()
        return super().answer(*request)


def until_judged(first, again):
    """Return the first receipt that leaves no class unfinished, and how many it took."""
    receipt, attempts = first(), 1
    while attempts < MOST_ATTEMPTS and any(copy.verdict == "unknown" for copy in receipt.stores[0].copies):
        receipt, attempts = again(), attempts + 1
    return receipt, attempts


def erase(platform, governor, user, timeout, label, counts, purged):
    """Take one user's steps before Mem0's purge, or after it, and yield whatever is untrue on the way."""

    def recheck():
        return governor.recheck(user, timeout=timeout)

    def forget():
        receipt = governor.forget(user, timeout=timeout)
        counts[f"{label}: memories left after forget"] = sum(
            row["user_id"] == user for row in platform.ours.memories.values()
        )
        return receipt

    def kept():
        events = (each for each in platform.ours.events.values() if f"Fact about {user}." in repr(each))
        history = (row for row in platform.ours.history if row["user_id"] == user)
        return {
            "history": mem0_traffic.HISTORY_PER_USER + len(list(history)),
            "events": mem0_traffic.EVENTS_PER_USER + len(list(events)),
        }

    steps = {"recheck after Mem0's purge": recheck} if purged else {"erasure": forget, "recheck": recheck}
    for step, first in steps.items():
        before = platform.calls
        receipt, attempts = until_judged(first, recheck)
        counts[f"{label}: calls of the {step}"] = platform.calls - before
        if step == "erasure":
            counts[f"{label}: receipts until the verdict"] = attempts
        said = (
            receipt.verdict,
            {each.name: each.remaining for each in receipt.stores[0].copies if each.remaining},
        )
        if said != (truth := ("verified", {}) if purged else ("still_present", kept())):
            yield f"{label}, {step}: the receipt says {said}, and the truth is {truth}"
    if counts[f"{label}: memories left after forget"]:
        yield f"{label}: forget did not delete"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=tally.positive, default=1_000_000)
    parser.add_argument("--timeout", type=float, default=30, help="of each forget and recheck, in seconds")
    parser.add_argument("--order", choices=["newest", "oldest"], default="newest")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.events < 3 * mem0_traffic.EVENTS_PER_USER:
        parser.error(f"--events must be at least {3 * mem0_traffic.EVENTS_PER_USER}")
    logging.disable(logging.WARNING)
    counts, violations, began = {"events": options.events}, [], time.monotonic()
    with CountingPlatform() as platform, tempfile.TemporaryDirectory() as folder:
        platform.order = options.order
        users = mem0_traffic.give_past(platform.ours, options.events)
        store = Mem0Platform(Api(platform.url, Mem0Platform.credentials(KEY)))
        erased = {
            "first user": mem0_traffic.user(users // 3),
            "second user": mem0_traffic.user(2 * users // 3),
        }
        for user in erased.values():
            for _ in range(MEMORIES):
                store.add_verbatim(f"Fact about {user}.", user)
        with Governor(Path(folder) / "ledger", {"main": store}) as governor:
            for label, user in erased.items():
                violations += erase(platform, governor, user, options.timeout, label, counts, purged=False)
            for user in erased.values():
                platform.purge_user(user)
            for label, user in erased.items():
                violations += erase(platform, governor, user, options.timeout, label, counts, purged=True)
        counts["kilobytes of ledger"] = os.path.getsize(Path(folder) / "ledger" / "ledger.db") // 1000
    counts["seconds"] = round(time.monotonic() - began)
    return tally.report(counts, violations, options.json)


if __name__ == "__main__":
    sys.exit(main())
