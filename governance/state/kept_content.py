"""`keep_content`: what a call sent, and the text that the store said it stored, under the content key.

A kept body is one more copy of someone's data, so a delete that earns a receipt drops the body first. A
write that is not one known subject's keeps none: no single erasure would destroy every key that opens it.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import orjson

from ...adapters.answers import hits_in, text_of
from ...adapters.calls import Call, Effect, ObjectId, Outcome, Status
from ...adapters.http.messages import Reply
from ...ledger.transaction import Transaction
from ..log.entries import WriteEntry
from ..subjects import ANYBODY, SubjectRef
from .subject_log import CORRECTION, MEMORY_ERASURES, SubjectLog


def stored_texts(call: Call, outcome: Outcome, answer: Any) -> dict[ObjectId, str]:
    """Return each object's text after a write. An add may rewrite its text, so only its answer counts."""
    if outcome.status is not Status.APPLIED or not call.effect.adds:
        return {}
    if call.effect is Effect.UPDATE and len(call.objects) == 1:
        text = text_of(orjson.loads(call.content), "data")
        return {} if text is None else {call.objects[0]: text}
    if not outcome.objects:
        return {}
    said = {hit.id: hit.text for hit in hits_in(answer.json() if isinstance(answer, Reply) else answer) or ()}
    return {made: text for made in outcome.objects if (text := said.get(made.id)) is not None}


def keep_body(transaction: Transaction, call: Call, refs: Sequence[SubjectRef]) -> dict[str, Any]:
    """Seal the call's body for the entry that comes next, and return that entry's fields about it."""
    if not (call.content and call.effect.adds) or len(refs) != 1 or ANYBODY in refs:
        return {}
    transaction.vault.put_content(refs[0], body_name(transaction.frontier.size), call.content)
    return {"kept": True}


def keep_texts(
    transaction: Transaction, intent: WriteEntry, status: Status, texts: Mapping[ObjectId, str]
) -> dict[str, Any]:
    """Seal the stored texts, unless the write's body has been erased. Return the outcome's fields."""
    vault, ref, commitments = transaction.vault, intent.subjects[0], {}
    if status is Status.REJECTED:
        vault.drop_content(ref, body_name(intent.index))
    elif texts and vault.has_content(ref, body_name(intent.index)):
        for stored, text in texts.items():
            reference, plain = vault.reference(*stored), text.encode(errors="surrogatepass")
            vault.put_content(ref, text_name(intent.index, reference), plain)
            commitments[reference] = vault.commit_to(ref, plain)
    return {"texts": commitments} if commitments else {}


def drop_bodies(transaction: Transaction, delete: WriteEntry) -> None:
    """Erase the bodies that made the deleted or corrected memories, and any that names no memory."""
    whole = delete.effect is Effect.DELETE_SUBJECT
    if not whole and delete.op not in (CORRECTION, *MEMORY_ERASURES.values()):
        return
    vault, erased = transaction.vault, set(delete.objects)
    for ref in filter(vault.has_content, delete.subjects):
        for index, write in SubjectLog.read(transaction, [ref]).writes.items():
            if write.intent.kept and index < delete.index and write.intent.place == delete.place:
                named = set(write.objects)
                if whole or not named or named & erased:
                    erase_kept(transaction, ref, index, named if whole else named & erased)


def erase_kept(transaction: Transaction, ref: SubjectRef, write: int, references: Iterable[str]) -> None:
    """Erase a write's body, and the texts that it gave these objects."""
    transaction.vault.erase_content(ref, body_name(write))
    for reference in references:
        transaction.vault.erase_content(ref, text_name(write, reference))


def body_name(write: int) -> str:
    return f"body/{write}"


def text_name(write: int, reference: str) -> str:
    return f"text/{write}/{reference}"
