"""Fides 2.86.2, as far as its pre-execution webhook goes. Its calls and answers follow a real server's."""

import json
import re
import secrets
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime

import httpx

from ..loopback import Handler, Loopback

_IDENTITIES = ("phone_number", "email", "ga_client_id", "ljt_readerID", "fides_user_device_id", "external_id")


@dataclass
class PrivacyRequest:
    actions: tuple[str, ...]
    """Of its policy's rules, in order."""
    identity: dict
    requested_at: str = field(default_factory=lambda: datetime.now(UTC).isoformat())
    id: str = field(default_factory=lambda: f"pri_{uuid.uuid4()}")
    status: str = "pending"

    def body(self):
        policy = {"key": "policy", "rules": [{"action_type": each} for each in self.actions]}
        return {
            "privacy_request_id": self.id,
            "privacy_request_status": "in_processing",
            "direction": "two_way",
            "callback_type": "pre",
            "identity": dict.fromkeys(_IDENTITIES) | self.identity,
            "policy_action": next(iter(self.actions), None),
            "privacy_request": {"id": self.id, "requested_at": self.requested_at, "policy": policy},
            "timestamp": datetime.now(UTC).replace(tzinfo=None).isoformat(),
        }

    def headers(self, token):
        return {"reply-to": f"/privacy-request/{self.id}/resume", "reply-to-token": token}


class Fides(Loopback):
    def __init__(self):
        super().__init__(_Handler)
        self.requests, self.resumes = {}, []
        self.tokens = {}
        """Whether each is still good. A token is its webhook's, and not one request's."""
        self.hook, self.authorization = None, None
        self.gateway = None
        """The status, body and headers with which something in front of Fides answers every call."""

    def ask(self, *actions, pauses=True, **identity):
        request = PrivacyRequest(actions, identity)
        self.requests[request.id] = request
        self.run(request, pauses=pauses)
        return request

    def run(self, request, *, pauses=True):
        """Call the hook, as a retry and a resubmission do too. Without `pauses`, it is slow to pause."""
        request.status, token = "in_processing", secrets.token_urlsafe(190)
        self.tokens[token] = True
        headers = {"authorization": self.authorization, **request.headers(token)}
        reply = httpx.post(self.hook, json=request.body(), headers=headers, timeout=60)
        if not reply.is_success:
            request.status = "error"
        elif not reply.json()["halt"]:
            request.status = "complete"
        elif pauses:
            request.status = "paused"
        return reply

    def resume(self, name, token):
        if token not in self.tokens:
            return 403, {"detail": "Not Authorized for this action"}
        if not self.tokens[token]:
            return 403, {"detail": "Webhook token expired"}
        if not (request := self.requests.get(name)):
            return 404, {"detail": f"No privacy request found with id '{name}'."}
        if request.status == "deleted":
            return 422, {"detail": f"Privacy request with id {name} has been deleted."}
        if request.status != "paused":
            why = f"Invalid resume request: privacy request '{name}' status = {request.status}."
            return 400, {"detail": why}
        request.status = "complete"
        return 200, {"id": name, "status": "in_processing"}


class _Handler(Handler):
    protocol_version = "HTTP/1.0"

    def respond(self):
        fides, body = self.owner, self.json()
        path = re.fullmatch(r"/api/v1/privacy-request/([^/]+)/resume", self.path)
        if fides.gateway:
            return self.send(*fides.gateway)
        if not (path and self.command == "POST" and isinstance(body, dict)):
            return self.send(405, b'{"detail": "Method Not Allowed"}')
        status, answer = fides.resume(path[1], self.headers.get("authorization", "").removeprefix("Bearer "))
        fides.resumes.append((path[1], status))
        return self.send(status, json.dumps(answer).encode())
