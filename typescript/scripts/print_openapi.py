"""Print the OpenAPI document that this checkout's sidecar serves. It opens no port."""

import asyncio
import logging
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from quietus.governance import Governor
from quietus.ledger import Ledger
from quietus.proxy.app import Sidecar
from quietus.proxy.metrics import Metrics
from quietus.proxy.settings import ServeSettings


async def document_of(sidecar: Sidecar) -> str:
    async with httpx.AsyncClient(transport=httpx.ASGITransport(sidecar)) as client:
        return (await client.get("http://127.0.0.1/v1/wrap/openapi.json")).raise_for_status().text


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # Nobody need back this ledger up.
    with TemporaryDirectory() as folder, Governor(Ledger(Path(folder))) as governor:
        print(asyncio.run(document_of(Sidecar(governor, ServeSettings(log_requests=False), {}, Metrics()))))
