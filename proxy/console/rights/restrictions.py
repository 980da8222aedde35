"""The list of restrictions, and the forms that place and lift one."""

from fastapi import Response

from ..pages import Pages, Visit
from ..paging import Paging

_NOBODY_FOUND = "The restriction stands, but the ledger knows no data under this id. Check its spelling."

pages = Pages()


@pages.get("/restrictions")
def restrictions(visit: Visit) -> Response:
    standing = visit.governor.restrictions()
    paging = Paging.of(visit, len(standing))
    return visit.show("rights/restrictions", rows=standing[paging.offset :][: paging.size], paging=paging)


@pages.post("/restrictions", form="/restrictions")
def restrict(visit: Visit) -> Response:
    memory_id = visit.text("memory_id") or None
    placed = visit.governor.restrict(
        visit.text("subject_id"),
        reason=visit.text("reason"),
        aliases=visit.lines("aliases"),
        memory_id=memory_id,
    )
    if placed.data_found is False:
        return visit.go("/restrictions", warning=_NOBODY_FOUND)
    what = "The memory" if memory_id else "Their data"
    return visit.go("/restrictions", notice=f"{what} is restricted. It is kept, and no longer used.")


@pages.post("/restrictions/lift", form="/restrictions")
def lift(visit: Visit) -> Response:
    lifted = visit.governor.unrestrict(visit.text("person"), memory_id=visit.text("memory") or None)
    notice = "The restriction is lifted." if lifted else "That restriction is no longer in force."
    return visit.go("/restrictions", notice=notice)
