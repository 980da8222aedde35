"""The parts of the OpenAPI document that FastAPI cannot read off the routes.

- `callbacks`: what the sidecar sends.
- `exports`: the documents that are handed to a person.
- `defaults`: keeping a field that has a default optional in generated clients.
"""

from typing import Any

from fastapi import FastAPI

from . import callbacks
from .defaults import with_defaults_in_words


def complete_document(api: FastAPI) -> None:
    """Add the callbacks to the application's document, and have it give defaults in words."""
    api.webhooks.include_router(callbacks.router)
    generate = api.openapi
    finished: dict[str, Any] = {}

    def document() -> dict[str, Any]:
        nonlocal finished
        if (generated := generate()) is not finished:  # FastAPI keeps it.
            finished = with_defaults_in_words(generated)
        return finished

    api.openapi = document  # type: ignore[method-assign]
