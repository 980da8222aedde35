"""`keep_content`: what a call sent, and the text that the store said it stored, under the content key.

A kept body is one more copy of someone's data, so whatever earns a receipt drops it first. A write
that is not one known subject's keeps none: no single erasure would destroy every key that opens it.
"""

import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

import orjson

from ...adapters.answers import hits_in, text_of
from ...adapters.calls import Call, Effect, ObjectId, Outcome, Status
from ...adapters.http.messages import Reply
from ...adapters.store import Store
from ...ledger import Ledger
from ...ledger.tlog.entry import Entry
from ...ledger.transaction import Transaction
from ..stores import GovernedStore, place_of
from ..subjects import ANYBODY

_ERASURES = ("forget_memory", "retention")


class KeepingStore(GovernedStore):
    """Only such a store has its answers read for text, so the others pay nothing for it."""

    def __init__(self, ledger: Ledger, name: str, store: Store) -> None:
        super().__init__(ledger, name, store)
        store.outcome = partial(_with_texts, weakref.ref(store))  # type: ignore[method-assign]


@dataclass(frozen=True, slots=True)
class _Stored(Outcome):
    texts: Mapping[ObjectId, str] = field(default_factory=dict, repr=False)


def _with_texts(weak: "weakref.ref[Any]", call: Call, answer: Any) -> Outcome:
    store: Any = weak()
    outcome: Outcome = type(store).outcome(store, call, answer)
    if outcome.status is Status.APPLIED and call.effect.adds:
        with suppress(Exception):  # The call has succeeded, whatever its answer looks like.
            known = {each.name: getattr(outcome, each.name) for each in fields(Outcome)}
            return _Stored(**known, texts=_texts(call, outcome, answer))
    return outcome


def _texts(call: Call, outcome: Outcome, answer: Any) -> dict[ObjectId, str]:
    """An update stores the text that it is given. An add may not, so only its answer counts."""
    if call.effect is Effect.UPDATE and len(call.objects) == 1:
        text = text_of(orjson.loads(call.content), "data")
        return {} if text is None else {call.objects[0]: text}
    if not outcome.objects:
        return {}
    said = {hit.id: hit.text for hit in hits_in(answer.json() if isinstance(answer, Reply) else answer) or ()}
    return {ref: text for ref in outcome.objects if (text := said.get(ref.id)) is not None}


def keep_body(transaction: Transaction, call: Call, subjects: Sequence[str]) -> dict[str, Any]:
    """For the entry that comes next, whose `content` commits to it."""
    if not (call.content and call.effect.adds) or len(subjects) != 1 or ANYBODY in subjects:
        return {}
    transaction.vault.put_content(subjects[0], body_name(transaction.frontier.size), call.content)
    return {"kept": True}


def keep_texts(transaction: Transaction, intent: Entry, outcome: Outcome) -> dict[str, Any]:
    """An outcome that comes after its write's body was erased keeps nothing."""
    vault, subject, texts = transaction.vault, intent.subjects[0], {}
    if outcome.status is Status.REJECTED:
        vault.drop_content(subject, body_name(intent.index))
    elif isinstance(outcome, _Stored) and vault.has_content(subject, body_name(intent.index)):
        for ref, text in outcome.texts.items():
            reference, plain = vault.reference(*ref), text.encode(errors="surrogatepass")
            vault.put_content(subject, text_name(intent.index, reference), plain)
            texts[reference] = vault.commit_to(subject, plain)
    return {"texts": texts} if texts else {}


def drop_bodies(transaction: Transaction, delete: Entry) -> None:
    """A body goes with any memory that it made. One that names none may hold this one's words too."""
    whole = delete["effect"] == Effect.DELETE_SUBJECT
    if not whole and delete["op"] not in _ERASURES:
        return
    vault, place, erased = transaction.vault, place_of(delete["instance"]), set(delete.get("objects", ()))
    for subject in filter(vault.has_content, delete.subjects):
        trail = transaction.trail([subject])
        made = {entry["settles"]: entry.get("objects", ()) for entry in trail if entry.type == "outcome"}
        for write in trail:
            if write.get("kept") and write.index < delete.index and place_of(write["instance"]) == place:
                named = {*write.get("objects", ()), *made.get(write.index, ())}
                if whole or not named or named & erased:
                    vault.erase_content(subject, body_name(write.index))
                for reference in named if whole else named & erased:
                    vault.erase_content(subject, text_name(write.index, reference))


def body_name(write: int) -> str:
    return f"body/{write}"


def text_name(write: int, reference: str) -> str:
    return f"text/{write}/{reference}"
