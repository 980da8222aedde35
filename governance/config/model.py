"""The settings of what Quietus calls besides stores, and of when it does so by itself."""

import os
from typing import Annotated, Self

from pydantic import AfterValidator, Field, HttpUrl, ValidationInfo, model_validator

from ..errors import InvalidInputError
from .stores import Settings

_Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
_Seconds = Annotated[float, Field(ge=0, le=366 * 86400)]


def _beside_the_config(path: str, info: ValidationInfo) -> str:
    if not path.strip() or "\0" in path or "://" in path:
        raise ValueError("must be a path")
    return os.path.join((info.context or {}).get("folder", ""), os.path.expanduser(path))


_Path = Annotated[str, AfterValidator(_beside_the_config)]


class AnchorSettings(Settings):
    folder: _Path
    tsa_url: HttpUrl | None = None
    tsa_cert: _Path | None = None

    @model_validator(mode="after")
    def _no_unchecked_stamps(self) -> Self:
        if (self.tsa_url is None) != (self.tsa_cert is None):
            raise ValueError("a time-stamp authority needs both its URL and its certificate")
        return self


class ResolverSettings(Settings):
    url: HttpUrl
    api_key_env: _Variable | None = None


class WebhookSettings(Settings):
    url: HttpUrl
    secret_env: _Variable


class ScheduleSettings(Settings):
    """A 0 turns that job off."""

    requests_seconds: _Seconds = 60
    recheck_seconds: _Seconds = 86400
    unknown_seconds: _Seconds = 300
    retention_seconds: _Seconds = 3600
    callbacks_seconds: _Seconds = 2
    anchors_seconds: _Seconds = 3600


def secret_in(variable: str) -> str:
    secret = os.environ.get(variable, "").strip()
    if not (secret and secret.isascii() and secret.isprintable()):
        raise InvalidInputError(f"the environment variable {variable} must hold the secret, as one line")
    return secret
