"""A bundle's manifest: a signed note with each file's digest, and the facts that only the producer knows.

A manifest can never pass for a checkpoint: its first line has spaces, which no log's name has, and its
second line is not a number.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import date, datetime

from ...ledger import NotGenuineError
from ...ledger.tlog.entry import timestamp
from ...ledger.tlog.note import Signer, VerifierKey, open_note
from ...ledger.verify.faults import Fault
from .v4.read_log import ReadCheck

MANIFEST, LEAVES, CHECKPOINT, ROTATIONS = "manifest", "leaves.jsonl", "checkpoint", "rotations.json"
DATA, PAGE = "evidence.json", "EVIDENCE.md"
FILES = LEAVES, CHECKPOINT, ROTATIONS, DATA, PAGE

LATEST_VERSION = 4
_TITLE = "quietus evidence manifest"
_VERSIONS = {f"version {each}": each for each in range(1, LATEST_VERSION + 1)}


@dataclass(frozen=True)
class Evidence:
    """The summary of a genuine bundle."""

    origin: str
    entries: int
    as_of: str
    start: str | None
    end: str | None
    anchors: int
    unanchored: int
    """How many entries are newer than the latest anchor. The key's holder could have rewritten them."""
    attention: Mapping[str, int]
    """How many erasures and requests are unresolved, by state, and how many restores may have lost some."""
    faults: tuple[Fault, ...]
    """What the producer's check of its own ledger found."""
    lost_anchors: tuple[str, ...] = ()
    """A sentence for each anchor that the log does not extend, because of a restore that it records."""

    @property
    def ok(self) -> bool:
        """Whether the ledger was sound. It says nothing of the erasures: see `attention`."""
        return not self.faults

    def to_dict(self) -> dict[str, object]:
        return {"ok": self.ok, **asdict(self)}


@dataclass(frozen=True)
class Statement:
    """What the report depends on, apart from the leaves."""

    made_at: str
    start: str | None
    end: str | None
    faults: tuple[Fault, ...]
    reads: ReadCheck | None = None
    """From version 4 on."""


@dataclass(frozen=True)
class Manifest:
    statement: Statement
    digests: Mapping[str, str]
    version: int = 1
    """The version of the report."""

    def sign(self, signer: Signer) -> str:
        body = json.dumps({**asdict(self.statement), "sha256": self.digests}, sort_keys=True)
        return signer.sign(f"{_TITLE}\nversion {self.version}\n{body}\n")

    @classmethod
    def open(cls, note: str, trusted: Sequence[VerifierKey]) -> "Manifest":
        text, _ = open_note(note, trusted)
        if note[len(text) :].count("\n") != 2:
            raise NotGenuineError("a signature was added to the manifest")
        match text.split("\n", 2):
            case [title, version, body] if title == _TITLE:
                if version not in _VERSIONS:
                    raise NotGenuineError("the bundle has a newer format than this Quietus reads: upgrade it")
            case _:
                raise NotGenuineError("the signed note is not a bundle's manifest")
        try:
            fields = json.loads(body)
            start, end = (
                None if fields[name] is None else date.fromisoformat(fields[name]).isoformat()
                for name in ("start", "end")
            )
            if timestamp(datetime.fromisoformat(fields["made_at"])) != fields["made_at"]:
                raise ValueError
            faults = tuple(Fault(**each) for each in fields["faults"])
            reads = ReadCheck.parse(fields["reads"]) if _VERSIONS[version] >= 4 else None
            digests = {name: fields["sha256"][name] for name in FILES}
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            raise NotGenuineError("the manifest is malformed") from None
        return cls(Statement(fields["made_at"], start, end, faults, reads), digests, _VERSIONS[version])
