"""The pages on which each hit is reviewed: mentions of a person, and memories inferred from their words.

The list of hits is the preview. A decision names its hit by a key, which changes if the hit does.
"""

from contextlib import suppress
from typing import cast

from fastapi import Response

from ....governance import InvalidInputError, Review
from ....governance.errors import UnsupportedStoreError
from ....governance.mentions.model import Action
from ....governance.mentions.terms import Terms
from ....governance.requests.kinds.mentions import own_terms
from ..pages import Pages, Visit
from ..requests import filters
from .topic import Topic, about_someone

pages = Pages(drafts=True)


@pages.post("/mentions", form="/mentions")
@about_someone
def scan(visit: Visit, topic: Topic) -> Response:
    return pages.go_with_draft(visit, "/mentions", **topic.fields, terms=visit.text("terms"))


@pages.get("/mentions")
@about_someone
def mentions(visit: Visit, topic: Topic) -> Response:
    hits, redact = None, None
    if "terms" in visit.handed_on:
        with visit.noting_problem():
            terms, governor = visit.lines("terms"), visit.governor
            if request := topic.request:
                [hits] = governor.requests.mentions([request.reference], terms).values()
                terms += own_terms(request)
            else:
                hits = governor.mentions(topic.ids[0], terms)
            redact = Terms(terms).redact
    return visit.show("rights/mentions", topic=topic, hits=hits, redact=redact)


@pages.post("/mentions/review", form="/mentions")
@about_someone
def review_mentions(visit: Visit, topic: Topic) -> Response:
    governor, terms, decisions = visit.governor, visit.lines("terms"), _decisions(visit)
    return topic.answer(
        lambda reference: governor.requests.answer_mentions(reference, terms, decisions),
        lambda subject, asker: governor.review_mentions(subject, terms, decisions, requested_by=asker),
    )


@pages.get("/requests/mentions")
def mentions_of_requests(visit: Visit) -> Response:
    desk = visit.governor.requests
    listed = desk.list(**filters(visit))
    named = [each for each in listed if not each.scope and own_terms(each)]
    found = desk.mentions([each.reference for each in named]) if named else {}
    rows = [(each, found[each.reference]) for each in named if found[each.reference]]
    gaps = dict.fromkeys(gap for hits in found.values() for gap in hits.gaps)
    return visit.show("rights/list_mentions", rows=rows, gaps=gaps, sought=len(named), total=len(listed))


@pages.get("/inferred")
@about_someone
def inferred(visit: Visit, topic: Topic) -> Response:
    hits = None
    with suppress(UnsupportedStoreError):
        hits = visit.governor.inferred(topic.ids[0])
    return visit.show("rights/inferred", topic=topic, hits=hits)


@pages.post("/inferred", form="/inferred")
@about_someone
def review_inferred(visit: Visit, topic: Topic) -> Response:
    governor, decisions = visit.governor, _decisions(visit)
    return topic.answer(
        lambda reference: governor.requests.answer_inferred(reference, decisions),
        lambda subject, asker: governor.review_inferred(subject, decisions, requested_by=asker),
    )


def _decisions(visit: Visit) -> dict[str, Review]:
    decisions = {}
    for number, (key, action) in enumerate(visit.named("action:").items(), 1):
        reason = visit.text(f"reason:{key}").strip() if action == "keep" else None
        if reason == "":
            raise InvalidInputError(f"nothing was changed: say why record {number} is kept")
        if action:
            decisions[key] = Review(cast(Action, action), reason)
    return decisions
