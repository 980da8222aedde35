"""Take the ledger's storage away under load, or step the clock back, and audit what comes of it."""

import logging
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from pathlib import Path

import time_machine
from rig import outages, tally
from rig.postgres import own_postgres
from rig.witness import Witness, audit, governed, rows_of, standing

from quietus.governance.config.model import ScheduleSettings
from quietus.governance.jobs import rechecks as rounds
from quietus.ledger import Ledger
from quietus.wrap import LedgerUnavailableError, RetentionRule, SubjectForgottenError, governor

CUTS = {"cut": None, "cut-before-commit": "before", "cut-after-commit": "after"}
FAULTS = ["full-disk", "read-only", "read-only-at-start", "restart", *CUTS, "clock", "clock-postgres"]
PATIENCE = 30
SETTLE_AFTER = 600


def eventually(holds):
    deadline = time.monotonic() + PATIENCE
    while not (held := holds()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return held


class Trial:
    """One ledger and one store, used by the same objects before, during and after a fault."""

    def __init__(self, location, rng, bypass, settle_after=None):
        self.store, self.rng, self.bypass = Witness(), rng, bypass
        self.memory = governed(self.store, location, settle_after)
        self.governor = governor(self.memory)
        self.subjects, self.violations, self.refused = [], [], []
        for subject in ("reader", "leaver"):
            self.add(subject)

    def expect(self, holds, violation):
        if not holds:
            self.violations.append(violation)

    def add(self, subject):
        self.subjects.append(subject)
        try:
            self.memory.add("Allergic to nuts.", user_id=subject)
        except LedgerUnavailableError:
            self.refused.append(subject)
            if self.bypass:
                self.store.add("Allergic to nuts.", user_id=subject)
            return False
        return True

    def forget(self, subject):
        with suppress(LedgerUnavailableError):
            verdict = self.memory.forget(subject, timeout=2).verdict
            self.expect(verdict != "verified" or not rows_of(self.store, subject), "false verified")

    def load(self, name, stop):
        for number in range(5000):
            if stop.wait(0.002):
                return
            if self.add(subject := f"{name}{number}") and name == "erased":
                self.forget(subject)

    def outage(self, fault):
        stop = threading.Event()
        with ThreadPoolExecutor(4) as pool:
            work = [pool.submit(self.load, name, stop) for name in ("kept", "erased")]
            try:
                time.sleep(self.rng.uniform(0.05, 0.3))
                with fault():
                    stop.set()
                    erasure = pool.submit(self.forget, "leaver")
                    # A full disk still has room inside the files that are there.
                    refused = any(not self.add(f"during{number}") for number in range(2000))
                    self.expect(refused, "the fault did not bite")
                    self.expect(self.memory.search("nuts", user_id="reader"), "a search failed")
                    erasure.result()
            finally:
                stop.set()
            for each in work:
                each.result()
        self.expect(eventually(partial(self.add, "after")), "did not recover")

    @contextmanager
    def started_read_only(self, folder):
        with outages.read_only(folder, self.governor.ledger):
            self.memory = governed(self.store, Ledger(folder / "ledger"))
            self.governor = governor(self.memory)
            yield

    def step_back(self):
        """A write that timed out lands after the step. The watch and the process's lease must go on."""
        step, pace = timedelta(hours=self.rng.uniform(3, 9000)), ScheduleSettings(recheck_seconds=3600)
        self.forget("leaver")
        landing, due = [], self.governor.requests.submit("R-1", subject_id="asker").due

        def time_out(land):
            landing.append(land)
            raise TimeoutError

        self.store._change = time_out
        with suppress(TimeoutError):
            self.add("late")
        del self.store._change
        self.governor.ledger.flush()
        with time_machine.travel(datetime.now(UTC) - step) as clock:
            self.expect(self.add("during"), "a write was refused")
            self.expect(self.memory.search("nuts", user_id="reader"), "a search failed")
            self.expect(self.memory.forget("late", timeout=0).verdict != "verified", "false verified")
            landing.pop()()
            if self.bypass:
                self.store.add("Past Quietus.", user_id="during")
            clock.shift(pace.recheck_seconds)
            self.expect("leaver" in rounds.due(self.governor, pace), "the watch stalled")
            self.governor.recheck("leaver")
            self.expect("leaver" not in rounds.due(self.governor, pace), "the watch spins")
            self.expect("leaver" in self.governor.watched(), "the watch ended early")
            self.expect(not self.governor.ledger.liveness.has_lapsed(), "the lease lapsed")
            swept = self.governor.apply_retention([RetentionRule(older_than_days=1)])
            self.expect(not swept.receipts, "retention came early")
            self.expect(self.governor.requests.get("R-1").due == due, "a due date moved")

    def is_settled(self):
        """Outcomes that an earlier `Ledger` could not record arrive with its own next try."""
        with self.governor.ledger.read() as view:
            return not view.unsettled()

    def finish(self):
        """Whoever the fault touched can be erased: no write is waited for in vain."""
        ledger, subjects = self.governor.ledger, list(dict.fromkeys(self.subjects))
        self.violations += audit(ledger, self.store, subjects)
        self.expect(eventually(self.is_settled), "a write is unsettled for good")
        for subject in subjects:
            if standing(ledger, subject) not in (None, "verified"):
                self.governor.recheck(subject, timeout=5)
                if standing(ledger, subject) == "still_present":
                    self.forget(subject)
                self.expect(standing(ledger, subject) == "verified", f"not resumed: {subject}")
        for subject in dict.fromkeys(["leaver", *self.refused, *subjects[-4:]]):
            verdict = self.memory.forget(subject, timeout=5).verdict
            self.expect(verdict == "verified", f"cannot be erased: {subject}")
        with suppress(SubjectForgottenError):
            self.memory.add("Back again.", user_id="leaver")
            self.violations.append("the fence is down")
        return list(dict.fromkeys(self.violations + audit(ledger, self.store, subjects)))


def run(name, server, rng, bypass, counts):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="quietus-faults-")))
        location, fault = folder / "ledger", None
        if name == "full-disk":
            mounted = stack.enter_context(outages.small_disk(folder))
            name += " (ENOSPC)" if mounted else " (RLIMIT_FSIZE)"
            fault = partial(outages.disk_full, folder) if mounted else outages.files_limited
        elif name in CUTS:
            relay = outages.Relay(server())
            stack.callback(relay.close)
            location = stack.enter_context(outages.tenant(relay.url, folder)).text
            fault = partial(relay.cut, CUTS[name])
        elif name in ("restart", "clock-postgres"):
            location = stack.enter_context(outages.tenant(server(), folder)).text
            fault = partial(outages.server_down, server())
        trial = Trial(location, rng, bypass, SETTLE_AFTER if name.startswith("clock") else None)
        stack.callback(trial.governor.close)
        stack.callback(trial.governor.ledger.liveness.leave)
        if name == "read-only":
            fault = partial(outages.read_only, folder, trial.governor.ledger)
        elif name == "read-only-at-start":
            fault = partial(trial.started_read_only, folder)
        if name.startswith("clock"):
            trial.step_back()
            stack.enter_context(time_machine.travel(datetime.now(UTC) + timedelta(seconds=SETTLE_AFTER)))
        else:
            trial.outage(fault)
        violations = trial.finish()
        counts[f"{name}: trials"] += 1
        counts[f"{name}: writes tried"] += len(trial.subjects)
        counts[f"{name}: writes refused"] += len(trial.refused)
        return [f"{name}: {each}" for each in violations]


def main():
    parser = tally.arguments(__doc__, runs=5)
    parser.add_argument("--fault", action="append", choices=FAULTS, help="only this one; may be repeated")
    parser.add_argument("--bypass", action="store_true", help="write past Quietus, to show a violation")
    options = parser.parse_args()
    logging.disable()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that its server and its mount are removed.
    rng, counts, violations = random.Random(options.seed), Counter(), []
    with ExitStack() as stack:
        server = cache(lambda: stack.enter_context(own_postgres("faults")))
        for name in options.fault or FAULTS:
            for _ in range(options.runs):
                violations += run(name, server, rng, options.bypass, counts)
    return tally.report(counts, violations, options.json)


if __name__ == "__main__":
    sys.exit(main())
