"""Counting the subjects whose sealed memories a restore would leave unreadable."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from ...ledger.admin.backup import entries_behind
from ...ledger.transaction import View
from ..log.seals import KEYS_BY_ID, key_with_id


def live_keys_in(folder: Path) -> set[str] | None:
    """Return the ids of a ledger's live sealing keys, or None if it is too damaged to say."""
    entries = entries_behind(folder, KEYS_BY_ID)
    return None if entries is None else {each["id"] for each in entries if each.type == "seal_key"}


def count_lost(view: View, live: Collection[str], steps: Iterable[list[Any]]) -> int:
    """Count the live keys that neither the log nor these steps of its journal have. A subject has one."""
    made = {step[2]["id"] for step in steps if step[0] == "entry" and step[2]["type"] == "seal_key"}
    return sum(key not in made and not key_with_id(view, key) for key in live)


def in_words(lost: int | None) -> str:
    if lost is None:
        return (
            "Every subject who was first written since the backup goes dark: their sealed memories cannot be "
            "read. `quietus seal --dry-run` counts them after the restore"
        )
    return f"Subjects whose sealed memories go dark, and cannot be read: {lost:,}"
