"""Kill a process that is writing and erasing, again and again, and audit what it leaves each time."""

import mmap
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rig import tally
from rig.outages import tenant
from rig.witness import Witness, arrivals, audit, fork, governed, standing

from quietus.wrap import LedgerUnavailableError, SubjectForgottenError, governor

KILLS_PER_LEDGER = 50
SUBJECTS = 40
LONGEST_LIFE = 0.08
ERASER, WRITER, CURRENT, READY = range(4)
IDLE, WRITING, ERASING = range(3)
LANDINGS = {
    (False, True): "killed in a write",
    (True, False): "killed in an erasure",
    (True, True): "killed in an erasure and a write at once",
    (False, False): "killed idle",
}


def live(store, location, subjects, rng, board, bypass):
    """One thread takes each subject from its first write to its erasure. Another races it with adds."""
    memory = governed(store, location)

    @contextmanager
    def doing(thread, phase):
        board[thread] = phase
        with suppress(SubjectForgottenError, LedgerUnavailableError):
            yield
        board[thread] = IDLE

    def race(pauses):
        while True:
            with doing(WRITER, WRITING):
                memory.add("Racing.", user_id=subjects[board[CURRENT]])
            time.sleep(pauses.uniform(0, 0.02))

    memory.add("First.", user_id=subjects[0])
    if bypass:
        store.add("Past Quietus.", user_id=subjects[1])
    threading.excepthook = lambda failure: os._exit(1)
    threading.Thread(target=race, args=[random.Random(rng.random())], daemon=True).start()
    board[READY] = 1
    for number, subject in enumerate(subjects):
        board[CURRENT] = number
        for _ in range(rng.randint(1, 2)):
            with doing(ERASER, WRITING):
                key = memory.add("Allergic to nuts.", user_id=subject)["id"]
                if rng.random() < 0.5:
                    memory.update(key, "Allergic to shellfish.")
                if rng.random() < 0.3:
                    memory.delete(key)
        with doing(ERASER, ERASING):
            memory.forget(subject)
    time.sleep(60)


def kill_one(store, memory, location, name, rng, bypass, counts):
    subjects, board = [f"{name}-{number}" for number in range(SUBJECTS)], mmap.mmap(-1, 4)
    seed, life = rng.random(), rng.uniform(0, LONGEST_LIFE * (1 if isinstance(location, Path) else 4))
    pid = fork(store, lambda: live(store, location, subjects, random.Random(seed), board, bypass))
    try:
        deadline = time.monotonic() + 30
        while not board[READY] and time.monotonic() < deadline:
            time.sleep(0.001)
        time.sleep(life)
    finally:
        os.kill(pid, signal.SIGKILL)
    if os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) != -signal.SIGKILL or not board[READY]:
        return [f"the child failed by itself: {name}"]
    counts["kills"] += 1
    counts[LANDINGS[board[ERASER] == ERASING, WRITING in (board[ERASER], board[WRITER])]] += 1

    subjects, ledger = subjects[: board[CURRENT] + 2], governor(memory).ledger
    violations = audit(ledger, store, subjects)
    for subject in subjects:
        if (state := standing(ledger, subject)) == "verified":
            counts["erasures verified before the kill"] += 1
        elif state:
            counts["erasures cut short, and resumed"] += 1
            if (receipt := governor(memory).recheck(subject)).verdict != "verified":
                violations.append(f"not resumed: {subject}: {receipt.verdict}")
    for subject in subjects:
        if not standing(ledger, subject) and (error := memory.forget(subject).downstream_error):
            violations.append(f"cannot be erased after the crash: {subject}: {error}")
    return list(dict.fromkeys(violations + audit(ledger, store, subjects)))


def main():
    parser = tally.arguments(__doc__, runs=1000)
    parser.add_argument("--ledger", help="a PostgreSQL URL, on which to make throwaway tenants")
    parser.add_argument("--bypass", action="store_true", help="write past Quietus, to show a violation")
    options = parser.parse_args()
    rng, violations = random.Random(options.seed), []
    counts = Counter(dict.fromkeys(["kills", *LANDINGS.values()], 0))
    for first in range(0, options.runs, KILLS_PER_LEDGER):
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="quietus-crashes-")))
            ours = theirs = folder / "ledger"
            if options.ledger:
                url = stack.enter_context(tenant(options.ledger, folder))
                ours, theirs = url.text, url.with_parameters(lease=0.5).text
            store = Witness(folder / "store.db")
            memory = governed(store, ours)
            stack.callback(governor(memory).close)
            for run in range(first, min(first + KILLS_PER_LEDGER, options.runs)):
                violations += kill_one(store, memory, theirs, f"u{run}", rng, options.bypass, counts)
            counts["writes and deletes that reached the store"] += arrivals(store)
            store.close()
    return tally.report(counts, violations, options.json)


if __name__ == "__main__":
    sys.exit(main())
