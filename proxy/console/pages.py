"""What every page shares: the sign-in check, the CSRF check, readable errors and security headers.

A GET changes nothing. A POST ends in a redirect or a download, even if it is refused, so that Back and
reload work. Only if a draft is too long for its cookie does the POST show the next page itself.
"""

import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from http import HTTPStatus
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException

from ...governance import Governor, InvalidInputError
from ...governance.auth import ForbiddenError, Needed, Role, UnauthenticatedError
from ...governance.config.model import Config
from ...governance.receipts import coverage
from ...governance.receipts.features import wordings
from ...governance.subjects import SubjectId, in_scope
from ...governance.two_people import AwaitsApprovalError
from ...ledger import QuietusError
from ..api.work import TheGovernor, to_its_end
from ..refusals import status_of
from .reasons import awaits_review, copy_words, explained, explained_gap
from .session import ROOT, Session
from .state import PARAMETER, opened_state, sealed_state
from .words import OBSTACLES, plain, plain_error

_LONGEST_LINK = 6000
_LONGEST_DRAFT = 2500
"""Some proxies refuse an answer whose headers pass 4 kB."""
_MOST_FIELDS = 250_000
"""A review has two for each hit. The body's size is limited too."""
_NO_DRAFT = ("reference", "subject_id", "aliases", "memory_id", "store")
_NEVER_HANDED_ON = ("csrf", "token")
FIRST_PAGES = {Role.ADMIN: "", Role.DESK: "/requests", Role.HOLDS: "/holds", Role.AUDITOR: "/receipts"}
"""The roles that may sign in, and where each begins. No page honours a limit by store or by prefix."""
_OPEN_TO: dict[str, Needed] = {
    **dict.fromkeys(["GET /requests", "GET /request", "GET /request/new", "POST /request/new"], Role.DESK),
    "GET /certificates.zip": Role.DESK,
    **dict.fromkeys(
        ["GET /receipt", "GET /certificate.json", "GET /certificate.html"], (Role.DESK, Role.AUDITOR)
    ),
    **dict.fromkeys(["GET /receipts", "GET /ledger", "POST /ledger/check"], Role.AUDITOR),
    "GET /holds": (Role.HOLDS, Role.AUDITOR),
    **dict.fromkeys(["POST /holds", "POST /holds/release"], Role.HOLDS),
    **dict.fromkeys(
        ["GET /approvals", "GET /approval", "POST /approval/approve", "POST /approval/decline"], Role.HOLDS
    ),
}
"""Every other page and form is for admins alone."""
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
_templates.globals.update(url=url, OBSTACLES=OBSTACLES)
_templates.filters.update(
    plain=plain,
    explained=explained,
    explained_gap=explained_gap,
    awaits_review=awaits_review,
    copy_words=copy_words,
    not_covered=coverage.explained,
    sealing_in_words=coverage.sealing_in_words,
    wordings=lambda receipt: wordings(receipt.features, receipt.verdict),
)


class Problem(NamedTuple):
    """Why a page or a form was refused."""

    message: str
    status: int

    @classmethod
    def of(cls, error: QuietusError) -> "Problem":
        return cls(plain_error(error), status_of(error))


@dataclass
class Visit:
    request: Request
    governor: Governor
    session: Session
    fields: Mapping[str, Any]
    """A POST's form, or a GET's query with the fields that the last page handed on."""
    handed_on: Mapping[str, Any] = field(default_factory=dict)
    """Only what the console itself sealed into the link, which no other site can forge."""
    actor: str | None = None
    role: Role = Role.ADMIN
    admitted: bool = False
    problem: Problem | None = None

    @property
    def config(self) -> Config:
        config: Config = self.request.app.state.settings.config
        return config

    def may(self, method: str, path: str) -> bool:
        """Return whether the visitor's role opens this page, or sends this form."""
        return self.role.covers(_OPEN_TO.get(f"{method} {path}", Role.ADMIN))

    def link(self, path: str = "", /, **values: Any) -> str:
        """Return a page's URL, with values that the URL does not show. A `notice` is shown at its top."""
        return url(path, **{PARAMETER: sealed_state(self.governor.ledger, values)})

    def go(self, path: str = "", /, **values: Any) -> Response:
        """Redirect to `link`."""
        if len(link := self.link(path, **values)) > _LONGEST_LINK:
            raise InvalidInputError("that is too much text for one form")
        return RedirectResponse(link, HTTPStatus.SEE_OTHER)

    def text(self, name: str) -> str:
        value = self.fields.get(name)
        return value if isinstance(value, str) else ""

    def lines(self, name: str) -> list[str]:
        return [line for line in re.split(r"\r?\n", self.text(name)) if line.strip()]

    @property
    def scope(self) -> str | None:
        """The field whose value the form's id is, or None if it is a person's."""
        if self.text("scope") != "other":
            return self.text("scope") or None
        if not (name := self.text("scope_field").strip()):
            raise InvalidInputError("give the name of the label that the id is stored under")
        return name

    @property
    def subject(self) -> SubjectId:
        """The form's person, or its session, agent, app or organisation."""
        return in_scope(self.text("subject_id"), self.scope)

    def named(self, prefix: str) -> dict[str, str]:
        """Return the fields whose names begin with the prefix, by the rest of their names."""
        return {name.removeprefix(prefix): self.text(name) for name in self.fields if name.startswith(prefix)}

    @contextmanager
    def noting_problem(self) -> Iterator[None]:
        """Note a refusal for the top of the page, and go on."""
        try:
            yield
        except QuietusError as error:
            self.problem = self.problem or Problem.of(error)

    def show(self, template: str, **values: Any) -> Response:
        page = _templates.get_template(f"{template}.html").render(visit=self, **values)
        status = self.problem.status if self.problem else 200
        return HTMLResponse(page.encode(errors="backslashreplace"), status)


Page = Callable[[Visit], Response]


class Pages:
    def __init__(self, *, public: bool = False, drafts: bool = False) -> None:
        """With `drafts`, a refused form hands what was typed back as a draft."""
        self.router, self._public = APIRouter(prefix=ROOT, include_in_schema=False), public
        self._drafts, self._shown = drafts, dict[str, Page]()

    def get(self, path: str) -> Callable[[Page], Page]:
        return partial(self._add, "GET", path, None)

    def post(self, path: str, *, form: str) -> Callable[[Page], Page]:
        """Register a form's handler. If the handler refuses, the page at `form` is shown with the reason."""
        return partial(self._add, "POST", path, form)

    def go_with_draft(self, visit: Visit, path: str, /, **values: Any) -> Response:
        """Redirect to one of these pages, with only ids in its link, and the other values as its draft."""
        ids, name = {each: values[each] for each in _NO_DRAFT if each in values}, secrets.token_hex(16)
        draft = sealed_state(visit.governor.ledger, values, name + visit.session.csrf)
        if len(draft) > _LONGEST_DRAFT:
            return self._answer(replace(visit, fields=values, handed_on=values), self._shown[path])
        visit.session.keep_draft(response := visit.go(path, draft=name, **ids), path, draft)
        return response

    def _add(self, method: str, path: str, form: str | None, page: Page) -> Page:
        if method == "GET":
            self._shown[path] = page

        async def endpoint(request: Request, governor: TheGovernor) -> Response:
            session = Session(request, governor.ledger)
            state = opened_state(governor.ledger, request.query_params.get(PARAMETER, ""))
            if "draft" in state:
                state |= opened_state(governor.ledger, session.draft, state["draft"] + session.csrf)
            fields = {} if method == "POST" else {**request.query_params, **state}
            visit = Visit(request, governor, session, fields, state)
            response = await run_in_threadpool(self._check_access, visit, method, path)
            async with AsyncExitStack() as uploads:
                if not response and method == "POST":  # No form is read until its sender is known.
                    visit.fields = await uploads.enter_async_context(request.form(max_fields=_MOST_FIELDS))
                    response = self._check_form(visit)
                response = response or await to_its_end(
                    governor, visit.actor, partial(self._answer, visit, page, form)
                )
            visit.session.mark_browser(response)
            response.headers.update(_HEADERS)
            return response

        self.router.add_api_route(path, endpoint, methods=[method])
        return page

    def _answer(self, visit: Visit, page: Page, form: str | None = None) -> Response:
        if "problem" in visit.handed_on:
            visit.problem = Problem(*visit.handed_on["problem"])
        with visit.noting_problem():
            try:
                return page(visit)
            except AwaitsApprovalError as waits:
                notice = "Nothing has changed yet. A second person must approve this."
                return visit.go("/approval", id=waits.approval_id, notice=notice)
        if form is not None:
            typed = {name: visit.text(name) for name in visit.fields if name not in _NEVER_HANDED_ON}
            go = partial(self.go_with_draft, visit) if self._drafts else visit.go
            with suppress(InvalidInputError):
                return go(form, **{**typed, "problem": visit.problem})
        return _refusal(visit)

    def _check_access(self, visit: Visit, method: str, path: str) -> Response | None:
        state, route = visit.request.app.state, f"{method} {ROOT}{path}"
        try:
            if not self._public and not state.settings.no_auth:
                if not (token := visit.session.token):
                    return _to_sign_in(visit)
                grant = state.access.admit(token, tuple(FIRST_PAGES), route)
                visit.actor, visit.role, visit.admitted = grant.name, grant.role, True
                if not visit.may(method, path):
                    if not path:
                        return redirect(FIRST_PAGES[grant.role])
                    state.access.note_refusal(grant, route)
                    raise ForbiddenError(f"your token's role, {grant.role}, does not allow this")
            visit.admitted = not self._public
        except UnauthenticatedError:
            response = _to_sign_in(visit)
            visit.session.end(response)
            return response
        except QuietusError as error:
            visit.problem = Problem.of(error)
            return _refusal(visit)
        return None

    def _check_form(self, visit: Visit) -> Response | None:
        if visit.session.sent(visit.text("csrf"), signing_in=self._public):
            return None
        why = "this form is out of date, or from another site: open its page again"
        visit.problem = Problem.of(ForbiddenError(why))
        return _refusal(visit)


def _to_sign_in(visit: Visit) -> Response:
    """Send the browser to sign in, and from there to the page that it asked for. No form is sent again."""
    asked = visit.request.url
    if visit.request.method == "GET" and asked.path != ROOT:
        with suppress(InvalidInputError):
            return visit.go("/sign-in", next=f"{asked.path}?{asked.query}".removesuffix("?"))
    return redirect("/sign-in")


def _refusal(visit: Visit) -> Response:
    return visit.show("refusal", title="That did not work")


def redirect(path: str = "", **query: object) -> Response:
    return RedirectResponse(url(path, **query), HTTPStatus.SEE_OTHER)


def download(name: str, text: str | bytes, media_type: str = "application/json") -> Response:
    safe = re.sub(r"[^A-Za-z0-9.-]", "_", name)
    disposition = f'attachment; filename="{safe}"'
    body = text if isinstance(text, bytes) else text.encode(errors="backslashreplace")
    return Response(body, headers={"content-disposition": disposition}, media_type=media_type)


def stylesheet() -> Response:
    rules = files("quietus.proxy.console").joinpath("console.css").read_bytes()
    return Response(rules, headers=_HEADERS, media_type="text/css")


async def unrouted(request: Request, error: HTTPException) -> Response:
    title = HTTPStatus(error.status_code).phrase.capitalize()
    page = _templates.get_template("refusal.html").render(visit=None, title=title)
    return HTMLResponse(page, error.status_code, {**_HEADERS, **(error.headers or {})})
