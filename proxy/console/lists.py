"""The pages for uploading a list of requests."""

from typing import Literal

from fastapi import Response
from starlette.datastructures import UploadFile

from ...governance import InvalidInputError
from ...governance.requests.intake.lists import import_list
from .pages import Pages, Visit

_DATE_ORDERS: dict[str, Literal["dmy", "mdy"]] = {"dmy": "dmy", "mdy": "mdy"}

pages = Pages()


@pages.get("/upload")
def upload_form(visit: Visit) -> Response:
    return visit.show("upload", intake=None)


@pages.post("/upload", form="/upload")
def upload(visit: Visit) -> Response:
    if not isinstance(sent := visit.fields.get("list"), UploadFile) or not sent.filename:
        raise InvalidInputError("choose a file")
    intake = import_list(
        visit.governor.requests,
        sent.file.read(),
        sent.filename,
        date_order=_DATE_ORDERS.get(visit.text("date_order")),
        encoding=visit.text("encoding").strip() or None,
        regulation=visit.text("regulation") or "GDPR",
    )
    return visit.show("upload", intake=intake)
