"""The console: pages and plain forms for the person who answers requests. It uses no JavaScript.

- `entrance`, `home`, `requests`, `batch`, `search`, `lists`, `subjects`, `records`, `remedies`,
  `downloads`: the pages, by topic.
- `rights`: the pages for restriction, correction, chosen memories, reviews and reads.
- `pages`: the checks, error handling and headers that every page shares.
- `reasons`, `events`: a receipt's reasons and a timeline's events, in plain words.
- `session`: the sign-in cookie and the CSRF token.
- `paging`, `state`, `words`: long lists; what a link hands to the next page; messages in plain words.
"""

from fastapi import FastAPI, Request, Response
from starlette.datastructures import State
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ...adapters.http.messages import UnreadableRequest
from ..api import NO_TELEMETRY
from ..refusals import Refusal, refusal_for_vendor_route
from . import batch, downloads, entrance, home, lists, records, remedies, requests, rights, search, subjects
from .pages import stylesheet, unrouted
from .session import ROOT


def build_console(state: State) -> FastAPI:
    """Build the console. It takes the API's `state`, so that both share one governor and one `Access`."""
    console = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: unrouted},
        telemetry=NO_TELEMETRY,
    )
    for error in (Refusal, UnreadableRequest, ClientDisconnect):
        console.add_exception_handler(error, _body_not_read)
    console.state = state
    console.add_api_route(f"{ROOT}/console.css", stylesheet)
    for topic in (entrance, home, requests, batch, search, lists, subjects, records, remedies, downloads):
        console.include_router(topic.pages.router)
    for pages in rights.PAGES:
        console.include_router(pages.router)
    return console


async def _body_not_read(request: Request, error: Exception) -> Response:
    if not isinstance(error, Refusal | UnreadableRequest):
        return Response(status_code=499)  # The caller has left, so only the log sees this.
    reply = refusal_for_vendor_route(error)
    return Response(reply.body, reply.status, media_type="application/json")


def is_console(path: str) -> bool:
    return f"{path}/".startswith(f"{ROOT}/")
