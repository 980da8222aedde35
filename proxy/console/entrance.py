"""Signing in and out."""

from fastapi import Response

from ...governance.auth import Role
from .pages import Pages, Visit, redirect
from .session import ROOT

pages = Pages(public=True)


@pages.get("/sign-in")
def sign_in_form(visit: Visit) -> Response:
    return redirect() if visit.request.app.state.settings.no_auth else visit.show("sign_in")


@pages.post("/sign-in", form="/sign-in")
def sign_in(visit: Visit) -> Response:
    token = visit.text("token").strip()
    visit.request.app.state.access.authorize(token, Role.ADMIN, f"POST {ROOT}/sign-in")
    visit.session.begin(response := redirect(), token)
    return response


@pages.post("/sign-out", form="/sign-in")
def sign_out(visit: Visit) -> Response:
    visit.session.end(response := redirect("/sign-in"))
    return response


@pages.get("/")
def with_a_slash(visit: Visit) -> Response:
    return redirect()
