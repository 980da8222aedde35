"""The pages on which a person's memories are found, and then one is corrected or some are erased."""

import json
from contextlib import suppress
from functools import partial

from fastapi import Response

from ....governance import InvalidInputError, ManifestChangedError, NotFoundError
from ....governance.correction import FoundMemory
from ..pages import Pages, Visit
from .topic import Topic, about_someone

_MOST_SHOWN, _MOST_MATCHES = 500, 50

pages = Pages(drafts=True)


@pages.post("/memories", form="/memories")
@about_someone
def search(visit: Visit, topic: Topic) -> Response:
    return pages.go_with_draft(visit, "/memories", **topic.fields, query=visit.text("query").strip())


@pages.get("/memories")
@about_someone
def memories(visit: Visit, topic: Topic) -> Response:
    query, found = visit.handed_on.get("query") or None, None
    with visit.noting_problem():
        found = _find(visit, topic, query, _MOST_MATCHES if query else None)
    return visit.show("rights/memories", topic=topic, found=found, most=_MOST_SHOWN)


@pages.post("/memories/preview", form="/memories")
@about_someone
def ask_for_preview(visit: Visit, topic: Topic) -> Response:
    if not (ticked := list(visit.named("ticked:"))):
        raise InvalidInputError("tick at least one memory")
    return pages.go_with_draft(visit, "/chosen-memories", **topic.fields, ticked=ticked)


@pages.get("/chosen-memories")
@about_someone
def preview(visit: Visit, topic: Topic) -> Response:
    ticked = set(visit.handed_on.get("ticked", ()))
    found = [each for each in _find(visit, topic) if each.memory_id in ticked]
    return visit.show("rights/chosen_memories", topic=topic, found=found, mark=partial(_mark, visit))


@pages.post("/memories/erase", form="/memories")
@about_someone
def erase(visit: Visit, topic: Topic) -> Response:
    governor, store, more = visit.governor, topic.store, bool(visit.text("more"))
    if not (marks := visit.named("previewed:")):
        raise InvalidInputError("preview the erasure first")

    def previewed() -> list[str]:
        now = [each for each in _find(visit, topic) if _mark(visit, each) in marks]
        if len(now) < len(marks):
            raise ManifestChangedError("a memory has changed since your preview, so nothing was erased")
        return list(dict.fromkeys(each.memory_id for each in now))

    return topic.answer(
        lambda reference: governor.requests.answer_memories(reference, previewed(), store=store, more=more),
        lambda subject, asker: governor.forget_memories(
            subject, previewed(), store=store, requested_by=asker
        ),
    )


@pages.get("/memory")
@about_someone
def memory(visit: Visit, topic: Topic) -> Response:
    for subject in topic.ids:
        for each in visit.governor.find_memories(subject, store=topic.store):
            if each.memory_id == visit.handed_on.get("memory_id"):
                seen = json.dumps(each.text)  # A browser would change the line breaks of plain text.
                return visit.show("rights/memory", topic=topic, subject=subject, memory=each, seen=seen)
    raise NotFoundError("this person no longer has that memory")


@pages.post("/memory", form="/memory")
@about_someone
def correct(visit: Visit, topic: Topic) -> Response:
    governor, memory_id, seen = visit.governor, visit.text("memory_id"), _seen(visit)
    text, more = visit.text("text").replace("\r\n", "\n"), bool(visit.text("more"))
    return topic.answer(
        lambda reference: governor.requests.answer_correction(
            reference, memory_id, text, seen, store=topic.store, more=more
        ),
        lambda _, asker: governor.correct(memory_id, text, seen, store=topic.store, requested_by=asker),
    )


def _find(
    visit: Visit, topic: Topic, query: str | None = None, limit: int | None = None
) -> list[FoundMemory]:
    find = partial(visit.governor.find_memories, query=query, limit=limit, store=topic.store)
    return list(
        {(each.store, each.memory_id): each for subject in topic.ids for each in find(subject)}.values()
    )


def _mark(visit: Visit, memory: FoundMemory) -> str:
    """Return what stands for a memory as it was shown."""
    shown = json.dumps([memory.store, memory.memory_id, memory.text])
    return visit.governor.ledger.lookup.reference("previewed memory", shown)


def _seen(visit: Visit) -> str | None:
    """Return the text that the form's page showed, or None if the store gave none."""
    with suppress(ValueError, RecursionError):
        if isinstance(text := json.loads(visit.text("seen")), str | None):
            return text
    raise InvalidInputError("open the memory first")
