"""Signing in and out."""

import re
from http import HTTPStatus

from fastapi import Response
from fastapi.responses import RedirectResponse

from ...governance.auth import ForbiddenError, UnauthenticatedError
from ...ledger import LedgerUnavailableError
from .pages import FIRST_PAGES, Pages, Visit, redirect
from .session import ROOT

_OWN_PAGE = re.compile(rf"{ROOT}(/[a-z-]+(\.[a-z]+)?)*(\?[!-~]*)?")

pages = Pages(public=True)


@pages.get("/sign-in")
def sign_in_form(visit: Visit) -> Response:
    return redirect() if visit.request.app.state.settings.no_auth else visit.show("sign_in")


@pages.post("/sign-in", form="/sign-in")
def sign_in(visit: Visit) -> Response:
    token = visit.text("token").strip()
    try:
        visit.request.app.state.access.authorize(token, tuple(FIRST_PAGES), f"POST {ROOT}/sign-in")
    except UnauthenticatedError:
        raise UnauthenticatedError("that token is not known, has expired, or has been revoked") from None
    except ForbiddenError:
        raise ForbiddenError(
            "the console needs the role admin, desk, holds or auditor, and no limit by store or by prefix"
        ) from None
    wanted = visit.text("next") if _OWN_PAGE.fullmatch(visit.text("next")) else ROOT
    visit.session.begin(response := RedirectResponse(wanted, HTTPStatus.SEE_OTHER), token)
    return response


@pages.post("/sign-out", form="/sign-in")
def sign_out(visit: Visit) -> Response:
    notice = "You are signed out."
    try:
        visit.session.revoke()
    except LedgerUnavailableError:
        notice = (
            "This browser is signed out, but the ledger could not record that. "
            "Ask whoever runs Quietus to revoke your token."
        )
    visit.session.end(response := visit.go("/sign-in", notice=notice))
    return response


@pages.get("/")
def with_a_slash(visit: Visit) -> Response:
    return redirect()
