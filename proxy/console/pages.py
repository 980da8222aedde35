"""What every page shares: the sign-in check, the CSRF check, readable errors and security headers."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException

from ...governance import Governor
from ...governance.auth import ForbiddenError, Role, UnauthenticatedError
from ...governance.receipts.coverage import explained
from ...ledger import QuietusError
from ..api.work import TheGovernor, to_its_end
from ..refusals import status_of
from .session import ROOT, Session

_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'",
    "cache-control": "no-store",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


def url(path: str = "", **query: object) -> str:
    return f"{ROOT}{path}?{urlencode(query)}" if query else f"{ROOT}{path}"


_templates = Environment(
    loader=PackageLoader("quietus.proxy.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals["url"] = url
_templates.filters["explained"] = explained


@dataclass
class Visit:
    request: Request
    governor: Governor
    session: Session
    fields: Mapping[str, Any]
    """A POST's form, or a GET's query."""
    actor: str | None = None
    admitted: bool = False
    error: QuietusError | None = None

    def text(self, name: str) -> str:
        value = self.fields.get(name)
        return value if isinstance(value, str) else ""

    def lines(self, name: str) -> list[str]:
        return [line for line in re.split(r"\r?\n", self.text(name)) if line.strip()]

    def show(self, template: str, **values: Any) -> Response:
        page = _templates.get_template(f"{template}.html").render(visit=self, **values)
        status = status_of(self.error) if self.error else 200
        return HTMLResponse(page.encode(errors="backslashreplace"), status)


Page = Callable[[Visit], Response]


class Pages:
    def __init__(self, *, public: bool = False) -> None:
        self.router, self._public = APIRouter(prefix=ROOT, include_in_schema=False), public

    def get(self, path: str) -> Callable[[Page], Page]:
        return partial(self._add, "GET", path, _refusal)

    def post(self, path: str, *, form: Page) -> Callable[[Page], Page]:
        """Register a form's handler. If the handler refuses, the page `form` is shown with the reason."""
        return partial(self._add, "POST", path, form)

    def _add(self, method: str, path: str, form: Page, page: Page) -> Page:
        async def endpoint(request: Request, governor: TheGovernor) -> Response:
            async with request.form() as posted:
                fields = posted if method == "POST" else request.query_params
                visit = Visit(request, governor, Session(request, governor.ledger), fields)
                response = await run_in_threadpool(self._check_access, visit, f"{method} {ROOT}{path}")
                response = response or await to_its_end(
                    governor, visit.actor, partial(_answer, visit, page, form)
                )
            visit.session.mark_browser(response)
            response.headers.update(_HEADERS)
            return response

        self.router.add_api_route(path, endpoint, methods=[method])
        return page

    def _check_access(self, visit: Visit, route: str) -> Response | None:
        state = visit.request.app.state
        try:
            if not self._public and not state.settings.no_auth:
                if not (token := visit.session.token):
                    return redirect("/sign-in")
                visit.actor = state.access.authorize(token, Role.ADMIN, route)
            visit.admitted = not self._public
            if visit.request.method == "POST" and not visit.session.sent(visit.text("csrf")):
                raise ForbiddenError("this form is out of date, or from another site: open its page again")
        except UnauthenticatedError:
            response = redirect("/sign-in")
            visit.session.end(response)
            return response
        except QuietusError as error:
            visit.error = error
            return _refusal(visit)
        return None


def _answer(visit: Visit, page: Page, form: Page) -> Response:
    for attempt in (page, form):
        try:
            return attempt(visit)
        except QuietusError as error:
            visit.error = visit.error or error
    return _refusal(visit)


def _refusal(visit: Visit) -> Response:
    return visit.show("refusal", title="That did not work")


def redirect(path: str = "", **query: object) -> Response:
    return RedirectResponse(url(path, **query), HTTPStatus.SEE_OTHER)


def download(name: str, text: str, media_type: str = "application/json") -> Response:
    plain = re.sub(r"[^A-Za-z0-9.-]", "_", name)
    disposition = f'attachment; filename="{plain}"'
    body = text.encode(errors="backslashreplace")
    return Response(body, headers={"content-disposition": disposition}, media_type=media_type)


def stylesheet() -> Response:
    rules = files("quietus.proxy.console").joinpath("console.css").read_bytes()
    return Response(rules, headers=_HEADERS, media_type="text/css")


async def unrouted(request: Request, error: HTTPException) -> Response:
    title = HTTPStatus(error.status_code).phrase.capitalize()
    page = _templates.get_template("refusal.html").render(visit=None, title=title)
    return HTMLResponse(page, error.status_code, {**_HEADERS, **(error.headers or {})})
