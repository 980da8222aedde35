"""The end state, judged by setting the log against what the store and the callers saw."""

from collections import Counter, defaultdict

from quietus.governance.log.entries import parse_entry
from quietus.governance.subjects import subject_ref

from .hosts_traffic import serial_of

_TICK = 0.001  # An entry's time is cut to milliseconds.
_NEVER_LISTED = {"not_listed", "nothing_shown"}


class Audit:
    def __init__(self, ledger, store, traffic):
        self._store, self._traffic = store, traffic
        self._refs = {each: subject_ref(ledger, each) for each in traffic.subjects}
        self._subjects = {ref: subject for subject, ref in self._refs.items()}
        self._of = defaultdict(list)
        for entry in ledger.entries():
            self._of[entry.type].append(entry)
        self._writes = {serial_of(entry): entry for entry in self._of["write"]}
        self._outcomes = {entry["settles"]: entry for entry in self._of["outcome"]}
        self._fences = {entry.subjects[0]: entry for entry in reversed(self._of["fence"])}
        steps = sorted(self._of["fence"] + self._of["receipt"], key=_index)
        self._last_steps = {self._subjects[each.subjects[0]]: each for each in steps}

    def unfinished(self):
        """The erasures that are not verified, and still could be."""
        return [
            f"{subject}: {step.get('verdict', 'no receipt')} {sorted(_reasons(step))}"
            for subject, step in self._last_steps.items()
            if step.get("verdict") != "verified" and not self._is_beyond_proof(subject, step)
        ]

    def violations(self, killed):
        """Each check with what broke it. `killed` is the life of the sidecar that was."""
        seen, sent = Counter(row.serial for row in self._store.seen), self._traffic.sent
        verdicts = {entry["id"]: entry["verdict"] for entry in self._of["receipt"]}
        verified = [entry for entry in self._of["receipt"] if entry["verdict"] == "verified"]
        false = {*self._traffic.caught, *(entry["id"] for entry in verified if self._is_false(entry))}
        return {
            "writes with no entry": [row.serial for row in self._store.seen if not self._has_entry(row)],
            "writes forwarded twice": [serial for serial, times in seen.items() if times > 1],
            "false outcomes": [
                serial
                for serial, write in self._writes.items()
                if self._status(write) == ("rejected" if serial in seen else "applied")
            ],
            "false verified": sorted(false),
            "receipts lost": [
                name for name, said in self._traffic.receipts.items() if verdicts.get(name) != said
            ],
            "unsettled by a live process": [
                serial
                for serial, write in self._writes.items()
                if self._status(write) is None and sent[serial].through != killed
            ],
            "erasures unfinished": self.unfinished(),
        }

    def figures(self):
        receipts, first_verified = self._of["receipt"], {}
        for entry in receipts:
            if entry["verdict"] == "verified":
                first_verified.setdefault(entry.subjects[0], entry)
        raced = {write.subjects[0] for write in self._writes.values() if self._spans_fence(write)}
        return {
            "subjects erased": len(self._fences),
            "erasures that raced a write": len(raced),
            "erasures finished by the schedule": sum(
                e.get("actor") == "schedule" for e in first_verified.values()
            ),
            "erasures beyond proof": sum(self._is_beyond_proof(*each) for each in self._last_steps.items()),
            "receipts in the log": dict(Counter(entry["verdict"] for entry in receipts)),
            "outcomes in the log": dict(Counter(self._status(e) or "none" for e in self._writes.values())),
            "alerts": len(self._of["alert"]),
            "holders of the schedule": len(self._of["lease"]),
        }

    def _status(self, write):
        outcome = self._outcomes.get(write.index)
        return outcome and outcome["status"]

    def _has_entry(self, row):
        """Its own, under its subject, and from before it arrived."""
        write = self._writes.get(row.serial)
        return write and write.subjects == [self._refs[row.subject]] and write.at.timestamp() <= row.arrived

    def _is_false(self, receipt):
        """Nobody is readmitted, so all that was ever written must have gone by then, and been looked for."""
        subject, signed = self._subjects[receipt.subjects[0]], receipt.at.timestamp() + _TICK
        gone = max((row.deleted for row in self._store.by_subject[subject]), default=0)
        return not any(gone <= look <= signed for look in self._store.looks[subject])

    def _is_beyond_proof(self, subject, step):
        """A delete took a row that no listing had shown. To Quietus, the store might be hiding that row."""
        return (
            step.get("verdict") == "unknown"
            and _reasons(step) <= _NEVER_LISTED
            and not self._store.holds(subject)
            and any(row.landed and not row.listed for row in self._store.by_subject[subject])
        )

    def _spans_fence(self, write):
        fence, outcome = self._fences.get(write.subjects[0]), self._outcomes.get(write.index)
        return fence and write.index < fence.index and (not outcome or fence.index < outcome.index)


def _reasons(step):
    stores = parse_entry(step).stores if step.type == "receipt" else ()
    return {code for store in stores for code in store.reason_codes}


def _index(entry):
    return entry.index
