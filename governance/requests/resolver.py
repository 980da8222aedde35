"""Asking the application which ids an email has. A failure is never taken for "no match"."""

from functools import partial
from typing import TYPE_CHECKING

import httpx
from pydantic import BaseModel, StrictInt, StrictStr, ValidationError

from ...adapters.calls import error_class
from ...ledger import QuietusError
from ..config.model import secret_in
from ..subjects import alias_texts
from .processing import Resolver

if TYPE_CHECKING:
    from ..config.deployment import Config

_TIMEOUT = 10


class ResolverFailedError(QuietusError):
    code = "resolver_failed"


class _Match(BaseModel):
    subject_ids: list[StrictStr | StrictInt]


def configured_resolver(config: "Config") -> Resolver | None:
    if not (settings := config.resolver):
        return None
    key = settings.api_key_env and secret_in(settings.api_key_env)
    return partial(_ask, str(settings.url), {"authorization": f"Bearer {key}"} if key else {})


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
