"""What a caller says about its writes, beside the call, so that vendors' signatures stay as they are.

All of it is a claim. Its words are sealed under the subject's content key, and the entry commits to them.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import date
from typing import Any
from uuid import UUID

from ...adapters.calls import as_minted
from ...ledger import Ledger
from ...ledger.tlog.entry import canonical
from ...ledger.transaction import Transaction
from ...ledger.vault.vault import Vault
from ..errors import InvalidInputError
from ..subjects import SubjectRef
from ..validation import log_time, memory_id_text, require_text

MAY_BE_SIMULATED = "simulated"
"""A subject's note that has its erasures record which memories they find, for the evidence to compare."""
MAX_TAGS = 32
MAX_SOURCES = 100
OBJECT_KINDS = (
    "memory",
    "episode",
    "message",
    "edge",
    "node",
    "thread",
    "session",
    "fact",
    "entity",
    "community",
    "saga",
)

MemoryId = str | int | UUID


@dataclass(frozen=True)
class Declared:
    tags: tuple[str, ...] = ()
    actor: str | None = None
    source_ref: str | None = None
    valid_from: str | None = None
    """As the log spells a time."""
    derives_from: tuple[str, ...] = ()
    """The ids of the sources, as their stores gave them."""
    simulation: str | None = None
    """The name of the simulation or test run that the writes belong to."""


NOTHING = Declared()
_declared = ContextVar("quietus_provenance", default=NOTHING)


def declared() -> Declared:
    return _declared.get()


@contextmanager
def provenance(
    *,
    actor: str | None = None,
    source_ref: str | None = None,
    valid_from: date | str | None = None,
    tags: Iterable[str] = (),
    derives_from: Iterable[MemoryId] = (),
    simulation: str | None = None,
) -> Iterator[None]:
    """Describe every write made within, by this thread or task.

    An inner block adds to an outer one's lists, and replaces whichever of the rest it gives.
    """
    outer = declared()
    inner = Declared(
        _joined("tags", outer.tags, map(tag_text, _listed("tags", tags)), MAX_TAGS),
        outer.actor if actor is None else require_text("actor", actor),
        outer.source_ref if source_ref is None else require_text("source_ref", source_ref),
        outer.valid_from if valid_from is None else log_time("valid_from", valid_from),
        _joined(
            "sources",
            outer.derives_from,
            map(memory_id_text, _listed("derives_from", derives_from)),
            MAX_SOURCES,
        ),
        outer.simulation if simulation is None else require_text("simulation", simulation),
    )
    before = _declared.set(NOTHING if inner == NOTHING else inner)
    try:
        yield
    finally:
        _declared.reset(before)


def tag_text(tag: str) -> str:
    """Return the tag without case: a hold on `case-17` must not miss `Case-17`."""
    return require_text("a tag", tag).strip().casefold()


def tag_ref(ledger: Ledger, tag: str) -> str:
    return ledger.lookup.reference("tag", tag_text(tag))


def simulation_key(ledger: Ledger, name: str) -> str:
    """Return what stands for a simulation's name in the log and in the evidence."""
    return ledger.lookup.reference("simulation", require_text("simulation", name))


def objects_with_id(vault: Vault, object_id: str) -> dict[str, list[str]]:
    """Return the reference of each object that the ledger knows by this id, with the object's subjects."""
    spellings = {object_id, as_minted(object_id)}
    return {
        vault.reference(kind, spelling): owners
        for kind in OBJECT_KINDS
        for spelling, owners in vault.owners(kind, spellings).items()
    }


def source_refs(vault: Vault, ids: Iterable[str]) -> list[str]:
    """Return the sources' references. An id that the ledger does not know is taken for a memory's."""
    found = (objects_with_id(vault, each) or [vault.reference("memory", as_minted(each))] for each in ids)
    return sorted({reference for references in found for reference in references})


def record_declared(
    ledger: Ledger, transaction: Transaction, said: Declared, subjects: Sequence[SubjectRef], *, adds: bool
) -> dict[str, Any]:
    """Seal the caller's words for the entry that comes next, and return that entry's fields about them."""
    vault, fields = transaction.vault, dict[str, Any]()
    words: dict[str, Any] = {"actor": said.actor, "source_ref": said.source_ref}
    if adds and said.tags:
        fields["tags"] = [tag_ref(ledger, tag) for tag in said.tags]
        for subject in subjects:
            for ref, tag in zip(fields["tags"], said.tags, strict=True):
                vault.put_sealed(subject, f"tag/{ref}", tag)
    if adds and said.valid_from:
        fields["valid_from"] = said.valid_from
    if adds and said.derives_from:
        fields["derives_from"] = source_refs(vault, said.derives_from)
    if adds and said.simulation:
        fields["simulation"] = simulation_key(ledger, said.simulation)
    for subject in subjects if adds and (said.simulation or said.derives_from) else ():
        vault.put_sealed(subject, MAY_BE_SIMULATED, True)
    # A delete must not give an erased subject a new content key, which nothing would destroy.
    if any(words.values()) and not any(transaction.fact(f"fence/{each}") for each in subjects):
        index, plain = transaction.frontier.size, canonical({"v": 1, **words})
        fields["declared"] = [vault.commit_to(subject, bound_to(index) + plain) for subject in subjects]
        for subject in subjects:
            vault.put_content(subject, declared_name(index), plain)
    return fields


def declared_name(index: int) -> str:
    return f"declared/{index}"


def bound_to(index: int) -> bytes:
    """Return a prefix by which equal words get different commitments in different entries."""
    return b"declared\0%d\0" % index


def _listed(name: str, values: Iterable[Any]) -> Iterable[Any]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InvalidInputError(f"{name} is a list, even if there is only one")
    return values


def _joined(name: str, outer: tuple[str, ...], inner: Iterable[str], most: int) -> tuple[str, ...]:
    joined = dict.fromkeys(outer)
    for each in inner:
        joined[each] = None
        if len(joined) > most:
            raise InvalidInputError(f"a write has at most {most} {name}")
    return tuple(joined)
