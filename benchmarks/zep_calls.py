"""Count the calls of an erasure and of its recheck on the simulators of Zep Cloud, and check each verdict."""

import argparse
import logging
import sys
import tempfile
from pathlib import Path

from rig import tally

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from kit.simulators.zep_accounts import Account3, Account4

MESSAGES = 10
TIMEOUT = 600


def erase(account, threads, label, counts):
    """Erase a user with this many threads, and yield whatever is untrue."""
    account.fill("u1", threads=threads, messages=MESSAGES)
    account.keeper.forget("nobody")  # Learns the project.
    for step, run in (("erasure", account.keeper.forget), ("recheck", account.keeper.recheck)):
        start = len(account.calls)
        receipt = run("u1", timeout=TIMEOUT)
        calls = account.calls[start:]
        if step == "erasure":
            counts[f"{label}: calls before the delete"] = [e.split()[0] for e in calls].index("DELETE")
        counts[f"{label}: calls of the {step}"] = len(calls)
        if not receipt.complete or account.zep.holds("Berlin"):
            yield f"{label}, {step}: the user is not both gone and verified"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=tally.positive, nargs="+", default=[20, 150])
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    counts, violations = {}, []
    for threads in options.threads:
        for api, simulated in (("Cloud 3", Account3), ("Cloud 4", Account4)):
            with tempfile.TemporaryDirectory() as folder, simulated(Path(folder) / "ledger") as account:
                violations += erase(account, threads, f"{threads} threads, {api}", counts)
    return tally.report(counts, violations, options.json)


if __name__ == "__main__":
    sys.exit(main())
