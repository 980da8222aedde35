"""The first page."""

from fastapi import Response

from .pages import Pages, Visit, redirect

pages = Pages()


@pages.get("")
def home(visit: Visit) -> Response:
    return redirect("/requests")
