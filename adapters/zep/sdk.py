"""What Zep's three generated SDKs share: one client wrapper, through which every sub-client sends."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import httpx

from ..http.api import Api
from ..http.sdk import Slot, api_under
from ..store import UnsupportedStore

Built = TypeVar("Built")


def origin(url: str) -> str:
    """Return a URL without its `/api/vN` suffix, which the route templates include."""
    return re.sub(r"/+api/v\d+$", "", url.rstrip("/"))


def credentials(api_key: str) -> dict[str, str]:
    return {"authorization": f"Api-Key {api_key}"}


def store_under(client: Any, build: Callable[[Api, Sequence[Slot]], Built]) -> Built:
    """Build the store that an SDK's client talks to, with that client's URL, headers and connection."""
    try:
        wrapper = client._client_wrapper
        slots = [Slot(wrapper.httpx_client, "httpx_client")]
        if not isinstance(slots[0].get(), httpx.Client | httpx.AsyncClient):
            raise AttributeError
        url, headers = wrapper.get_base_url(), wrapper.get_headers()
    except AttributeError:
        raise UnsupportedStore(
            "this Zep client does not keep its connection where the tested versions do: "
            "install one that docs/stores/README.md names, or use the sidecar"
        ) from None
    return build(api_under(slots, origin(url), {name.lower(): headers[name] for name in headers}), slots)
