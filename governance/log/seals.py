"""The facts that say how a place is sealed, and what has become of each sealing key."""

from ...ledger.schema import SEAL_FACTS
from ...ledger.transaction import View
from .entries import SealEntry, SealKeyEntry, read_fact, read_facts

LAST_KEY_END = "last_seal_key_end"
KEYS_BY_ID = "seal_key_id"


def seal_fact(place: str) -> str:
    return f"{SEAL_FACTS}/{place}"


def converted_fact(place: str) -> str:
    """Return the name of the fact that rows were sealed at a place, and may have left their old bytes."""
    return f"converted/{place}"


def key_facts(ref: str, key_id: str) -> list[str]:
    return [f"seal_key/{ref}", f"{KEYS_BY_ID}/{key_id}"]


def keeper_of(ref: str) -> str:
    """Return whom the vault keeps a subject's sealing key under. That name's own key wraps nothing else."""
    return f"seal/{ref}"


def seal_of(view: View, place: str) -> SealEntry | None:
    return read_fact(view, seal_fact(place), SealEntry)


def seals(view: View) -> list[SealEntry]:
    return read_facts(view, SEAL_FACTS, SealEntry)


def last_key_of(view: View, ref: str) -> SealKeyEntry | None:
    """Return the entry that made a subject's last key, or that destroyed it."""
    return read_fact(view, f"seal_key/{ref}", SealKeyEntry)


def key_with_id(view: View, key_id: str) -> SealKeyEntry | None:
    return read_fact(view, f"{KEYS_BY_ID}/{key_id}", SealKeyEntry)
