"""The routes beside the API proper: liveness, readiness, metrics and the check page."""

import time

from fastapi import APIRouter, Depends, Response
from fastapi.responses import HTMLResponse, PlainTextResponse

from ..governance.receipts.browser.page import check_page
from ..governance.stores.store_set import StoreSet
from ..ledger import LedgerUnavailableError
from .api.auth import require
from .api.errors import documented
from .metrics import Metrics
from .refusals import Refusal

_READY_SECONDS = 1  # Cached, because anyone may ask, and the check takes the ledger's write lock.


def operations(stores: StoreSet, metrics: Metrics) -> APIRouter:
    router = APIRouter(tags=["operations"])
    ready_until = 0.0

    @router.get("/healthz")
    async def health() -> dict[str, str]:
        """Report that the process is alive. Needs no token."""
        return {"status": "ok"}

    @router.get("/v1/wrap/ready", responses=documented({503: "The ledger cannot record."}))
    async def ready() -> dict[str, str]:
        """Report that the ledger opens for writing and matches its signed checkpoint. Needs no token."""
        nonlocal ready_until
        if time.monotonic() > ready_until:
            try:
                await stores.threads.calls.run(lambda: stores.ledger.commit(lambda transaction: None))
            except LedgerUnavailableError as error:
                raise Refusal(503, error.code, "the ledger cannot record: run `quietus verify`") from None
            ready_until = time.monotonic() + _READY_SECONDS
        return {"status": "ready"}

    @router.get(
        "/v1/wrap/metrics", dependencies=[Depends(require("metrics"))], response_class=PlainTextResponse
    )
    def scrape() -> Response:
        """Return the metrics in Prometheus's text format, summed over all workers."""
        return Response(metrics.exposition(), media_type="text/plain; version=0.0.4")

    @router.get("/v1/wrap/check", response_class=HTMLResponse)
    def check() -> Response:
        """Return the page that checks a certificate in the browser. Needs no token."""
        page = check_page()
        policy = f"{page.policy}; frame-ancestors 'none'"
        return HTMLResponse(page.html, headers={"content-security-policy": policy})

    return router
