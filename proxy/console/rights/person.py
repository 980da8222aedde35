"""The page that leads to all that can be done for one person, and the page of who read their data."""

from fastapi import Response

from ..pages import Pages, Visit, redirect
from ..paging import Paging
from .topic import Topic

pages = Pages()


@pages.post("/person", form="/person")
def choose(visit: Visit) -> Response:
    visit.governor.store_set.ids(visit.text("subject_id"))
    return visit.go("/person", subject_id=visit.text("subject_id"))


@pages.get("/person")
def person(visit: Visit) -> Response:
    subject = None if visit.problem else visit.handed_on.get("subject_id")
    restrictions = visit.governor.restrictions(subject) if subject else []
    return visit.show("rights/person", subject=subject, restrictions=restrictions)


@pages.get("/reads")
def reads(visit: Visit) -> Response:
    if not (topic := Topic(visit)).ids:
        return redirect("/person")
    found = visit.governor.reads(topic.ids[0], aliases=topic.ids[1:])
    paging = Paging.of(visit, len(found))
    rows = found[::-1][paging.offset :][: paging.size]
    return visit.show("rights/reads", topic=topic, found=found, rows=rows, paging=paging)
