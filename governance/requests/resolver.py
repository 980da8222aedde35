"""Asking the application which subject ids an email has. A failure is never taken for "no match"."""

from functools import partial

import httpx
from pydantic import BaseModel, StrictInt, StrictStr, ValidationError

from ...adapters.calls import error_class
from ...ledger import QuietusError
from ..subjects import alias_texts
from .processing import Resolver

_TIMEOUT = 10


class ResolverFailedError(QuietusError):
    code = "resolver_failed"


class _Match(BaseModel):
    subject_ids: list[StrictStr | StrictInt]


def http_resolver(url: str, key: str | None = None) -> Resolver:
    """Return a resolver that posts each email to the URL, with the key as a bearer token."""
    return partial(_ask, url, {"authorization": f"Bearer {key}"} if key else {})


def _ask(url: str, headers: dict[str, str], email: str) -> list[str]:
    try:
        reply = httpx.post(url, json={"email": email}, headers=headers, timeout=_TIMEOUT)
    except httpx.HTTPError as error:
        raise ResolverFailedError(f"the resolver did not answer ({error_class(error)})") from None
    if reply.status_code != 200:
        raise ResolverFailedError(f"the resolver answered {reply.status_code}, and only 200 is an answer")
    try:
        return alias_texts(_Match.model_validate_json(reply.content).subject_ids)
    except ValidationError:
        raise ResolverFailedError('the resolver did not answer {"subject_ids": [...]}') from None
