"""The page on which a whole list is previewed and run, in the background."""

from fastapi import Response

from ..api.request_batch import batch_of
from .pages import Pages, Visit, redirect
from .paging import Paging
from .requests import filters

pages = Pages()


@pages.get("/batch")
def progress(visit: Visit) -> Response:
    batch = batch_of(visit.governor, visit.config)
    if not (found := batch.progress()):
        return redirect("/requests")
    paging = Paging.of(visit, found.done, size=200)
    rows = [] if found.phase.is_busy else batch.rows(paging.offset, paging.size)
    return visit.show("batch", batch=found, rows=rows, paging=paging)


@pages.post("/batch", form="/requests")
def preview(visit: Visit) -> Response:
    listed = visit.governor.requests.list(**filters(visit))
    batch_of(visit.governor, visit.config).preview([each.reference for each in listed])
    return redirect("/batch")


@pages.post("/batch/confirm", form="/batch")
def confirm(visit: Visit) -> Response:
    batch_of(visit.governor, visit.config).confirm(visit.text("batch"))
    return redirect("/batch")


@pages.post("/batch/stop", form="/batch")
def stop(visit: Visit) -> Response:
    batch_of(visit.governor, visit.config).stop(visit.text("batch"))
    return redirect("/batch")
