"""What a log says of its own restores, and which anchors those account for. No I/O.

A restore drops the entries after its backup, so the log no longer extends an anchor of those. An unrecorded
rollback after the restore looks just the same, since a checkpoint bears no time. So a restore accounts for an
anchor only if the anchor is shown to be the older of the two: the log names it as lost, or it has too few
entries to hold the restore's own.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from ...ledger.tlog.checkpoint import Checkpoint
from ...ledger.tlog.entry import Entry
from ...ledger.tlog.note import to_base64

ANCHORS_LOST = "anchors_lost"


@dataclass(frozen=True)
class Restore:
    entry: int
    at: str
    size: int
    """How many entries the backup had."""

    def __str__(self) -> str:
        return f"entry {self.entry} records a restore, at {self.at}, from a backup of {self.size} entries"


class Restores:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.all: list[Restore] = []
        self._last_seen: set[str] = set()
        self._named: set[str] = set()
        self._windows: list[range] = []
        for entry in entries:
            self.take(entry)

    def take(self, entry: Entry) -> None:
        """Note what the entry says of a restore. One that does not say enough accounts for no anchor."""
        match entry.fields:
            case {"type": "restore", "size": int(size)}:
                first = entry.get("replays") or {"index": entry.index, "at": entry["at"]}
                self.all.append(Restore(entry.index, str(first["at"]), size))
                self._last_seen.add(" ".join(str(entry.get("lost")).split("\n")[1:3]))
                self._windows.append(range(size + 1, first.get("index", size) + 1))
            case {"type": "anchors_lost", "checkpoints": list(names)}:
                self._named.update(names)

    def reaching_behind(self, anchor: Checkpoint) -> Restore | None:
        """Return the latest restore whose backup is shorter than the anchor."""
        return next((each for each in reversed(self.all) if each.size < anchor.size), None)

    def names(self, anchor: Checkpoint) -> bool:
        """Whether a publisher has recorded the anchor as dropped by a restore."""
        return name_of(anchor) in self._named

    def account_for(self, anchor: Checkpoint) -> bool:
        """Whether a restore is shown to have dropped this anchor's entries, given that the log lacks them."""
        is_named = self.names(anchor) or name_of(anchor) in self._last_seen
        is_too_short = any(anchor.size in each for each in self._windows)
        return (is_named or is_too_short) and self.reaching_behind(anchor) is not None


def name_of(anchor: Checkpoint) -> str:
    return f"{anchor.size} {to_base64(anchor.root)}"
