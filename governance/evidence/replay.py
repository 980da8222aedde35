"""Deriving the report from a file of leaves. The producer and the auditor both run this code."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from operator import attrgetter
from pathlib import Path

from ...ledger import NotGenuineError, QuietusError
from ...ledger.tlog.chain import key_chain
from ...ledger.tlog.checkpoint import Checkpoint
from ...ledger.tlog.entry import Entry
from ...ledger.tlog.note import VerifierKey, to_base64
from ...ledger.tlog.proof import Proof
from ...ledger.tlog.tree import EMPTY_ROOT, Frontier, leaf_hash
from ..recovery.lost_anchors import Restores
from . import v2, v3, v4
from .manifest import LATEST_VERSION, Evidence, Statement
from .v1.report import Report

Progress = Callable[[int, int], None] | None

MAX_LEAF_BYTES = 2**26
_STEP = 5000


@contextmanager
def replayed(
    leaves: Path,
    note: str,
    rotations: Sequence[Proof],
    trusted: Sequence[VerifierKey],
    statement: Statement,
    anchors: Sequence[str] = (),
    progress: Progress = None,
    version: int = LATEST_VERSION,
) -> Iterator[tuple[Report, Evidence]]:
    """Yield the report and its summary, once the leaves are shown to be those that the checkpoint signs."""
    chain = key_chain(rotations, trusted)
    head = Checkpoint.open(note, chain[-1:] or trusted)
    outside = [_anchor(text, chain or trusted) for text in anchors]
    handovers = [Checkpoint.open(proof.checkpoint, chain) for proof in rotations]
    roots = {point.size: EMPTY_ROOT for point in (*outside, *handovers)}
    try:
        with closing(sqlite3.connect("")) as scratch:  # A file that is gone however the process ends.
            report = (Report, v2.Report, v3.Report, v4.Report)[version - 1](
                scratch, statement, head.origin, head.size, to_base64(head.root)
            )
            tree, rotated, restores = Frontier(), [], Restores()
            for entry in _entries(leaves, tree):
                _take(report, restores, entry)
                if entry.type == "key_rotation":
                    rotated.append(entry.index)
                if tree.size in roots:
                    roots[tree.size] = tree.root()
                if progress and not tree.size % _STEP:
                    progress(tree.size, head.size)
            if (tree.size, tree.root()) != (head.size, head.root):
                raise NotGenuineError("the leaves are not those that the checkpoint signs")
            if rotated != [proof.index for proof in rotations] or any(
                roots[point.size] != point.root for point in handovers
            ):
                raise NotGenuineError("the rotations of the signing key are not those in the log")
            lost = sorted(
                {p for p in outside if roots[p.size] != p.root or p.size > head.size}, key=attrgetter("size")
            )
            explanations = tuple(_explain(point, head, restores) for point in lost)
            if isinstance(report, v4.Report) and not report.read_log.adds_up(report.as_of):
                raise NotGenuineError("the manifest's account of the read log does not fit the log's entries")
            report.finish()
            summary = head.origin, head.size, report.as_of, statement.start, statement.end, len(outside)
            unanchored = head.size - max((point.size for point in outside if point not in lost), default=0)
            attention = report.attention | ({"anchors_lost_in_restore": len(lost)} if lost else {})
            yield report, Evidence(*summary, unanchored, attention, statement.faults, explanations)
    except sqlite3.OperationalError as error:
        raise QuietusError(f"a temporary file failed ({error}): point TMPDIR at a disk with room") from None


def _entries(leaves: Path, tree: Frontier) -> Iterator[Entry]:
    with leaves.open("rb") as file:
        for index, line in enumerate(iter(partial(file.readline, MAX_LEAF_BYTES), b"")):
            if not line.endswith(b"\n"):
                raise NotGenuineError(f"entry {index} is cut short, or too long")
            tree.append(leaf_hash(line[:-1]))
            yield Entry.parse(index, line)


def _take(report: Report, restores: Restores, entry: Entry) -> None:
    try:
        report.take(entry.index, entry.fields)
        restores.take(entry)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, sqlite3.ProgrammingError):
        raise NotGenuineError(f"entry {entry.index} is malformed") from None


def _anchor(text: str, keys: Sequence[VerifierKey]) -> Checkpoint:
    try:
        return Checkpoint.open(text, keys)
    except NotGenuineError as error:
        raise NotGenuineError(f"an anchor is refused: {error}") from None


def _explain(anchor: Checkpoint, head: Checkpoint, restores: Restores) -> str:
    """Return which restore dropped the entries of an anchor that the log does not extend, or raise."""
    restore = restores.reaching_behind(anchor)
    if restores.account_for(anchor):
        return f"The log no longer extends the anchor of {anchor.size} entries: {restore}."
    if restore:
        raise NotGenuineError(
            f"the log does not extend the anchor of {anchor.size} entries, and {restore}. "
            "If the anchor is older than that restore, the restore explains it: ask the operator to run "
            "`quietus anchor` on the anchor's folder, which records that, and for a new bundle. "
            "If it is newer, the log has lost entries since, or the bundle is older than the anchor"
        )
    if anchor.size > head.size:
        raise NotGenuineError(
            f"an anchor shows {anchor.size} entries, and the bundle has {head.size}: "
            "the log was rolled back, or the bundle is older than the anchor. Ask for a new one"
        )
    raise NotGenuineError(f"the first {anchor.size} entries are not those that an anchor shows")
