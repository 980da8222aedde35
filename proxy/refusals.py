"""Turning errors into HTTP responses. Each error has a stable `code`.

On a vendor's route, a refusal takes a form that every SDK reports and none retries. It gives no date and
no receipt, because nobody has checked that caller's credentials.
"""

import json

from ..adapters.http.messages import Reply, UnreadableRequest
from ..ledger import QuietusError

STATUS = {
    "invalid_subject": 422,
    "invalid_input": 422,
    "unsupported_store": 422,
    "sealed_store": 422,
    "idempotency_key_reused": 422,
    "unauthenticated": 401,
    "forbidden": 403,
    "not_found": 404,
    "subject_forgotten": 409,
    "subject_restricted": 409,
    "request_conflict": 409,
    "memory_changed": 409,
    "manifest_changed": 412,
    "approval_void": 412,
    "legal_hold": 423,
    "awaits_approval": 428,
    "store_failed": 502,
    "unreadable_row": 502,
    "ledger_unavailable": 503,
    "store_rebuilding": 503,
}

_FOR_VENDOR_ROUTES = {
    "subject_forgotten": (403, "this subject was forgotten, and takes no more writes"),
    "subject_restricted": (403, "this call would use or change data that is restricted"),
    "legal_hold": (423, "this data is under a legal hold"),
    "ledger_unavailable": (503, "the ledger cannot record, so the write was not forwarded"),
}


class Refusal(Exception):
    """A refusal that only the HTTP door makes, with its own status."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


def status_of(error: QuietusError | UnreadableRequest | Refusal) -> int:
    return STATUS.get(error.code, 403) if isinstance(error, QuietusError) else error.status


def refusal_for_vendor_route(error: QuietusError | UnreadableRequest | Refusal) -> Reply:
    status, message = _FOR_VENDOR_ROUTES.get(error.code, (status_of(error), str(error)))
    message = f"Quietus: {message}"
    # Mem0's SDKs show `detail`, and Zep's show `message`.
    body = json.dumps({"code": error.code, "detail": message, "message": message}).encode()
    return Reply(
        status, [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))], body
    )
