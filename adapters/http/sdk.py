"""Finding the httpx client inside a vendor's SDK, and making Quietus's own calls through it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import httpx

from ..loop import HomeLoop
from .api import Api
from .connections import require_known_layout, with_transports


@dataclass(frozen=True)
class Slot:
    """An attribute that holds the SDK's httpx client."""

    holder: Any
    name: str

    def get(self) -> Any:
        return getattr(self.holder, self.name)


def api_under(slots: Sequence[Slot], url: str, headers: Mapping[str, str]) -> Api:
    """Return an `Api` that uses the SDK's connection, without the write gate or the user's event hooks."""
    require_known_layout(slots[0].get())
    client = with_transports(slots[0].get(), lambda transport: getattr(transport, "ungoverned", transport))
    client.event_hooks = {}
    return Api(url, headers, client, HomeLoop() if isinstance(client, httpx.AsyncClient) else None)
