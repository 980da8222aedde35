"""The first page: what needs attention."""

from itertools import groupby
from operator import attrgetter

from fastapi import Response

from .pages import Pages, Visit

pages = Pages()


@pages.get("")
def home(visit: Visit) -> Response:
    concerns = groupby(visit.governor.attention(), attrgetter("kind"))
    groups = {kind: list(members) for kind, members in concerns}
    return visit.show("home", groups=groups, waiting=visit.governor.approvals.count())
