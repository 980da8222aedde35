"""What a call of Fides's pre-execution webhook asks for.

Fides calls the same hook for every policy. Only a policy with an erasure rule is ever halted, and only one
whose `policy_action` is `erasure` is run by the schedule. Nothing in a call is used as an address.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Annotated, Any

from pydantic import BaseModel, Field

from ..errors import InvalidInputError, NotFoundError
from ..requests.desk import Desk
from ..requests.intake.dates import read_date
from ..requests.model import Regulation, RequestKind, Submission, require_received
from ..stores.store_set import StoreSet
from .halts import Halts

_TOKEN = re.compile(r"[!-~]{1,8192}")


class FidesRule(BaseModel):
    action_type: str | None = None


class FidesPolicy(BaseModel):
    rules: list[FidesRule] = []


class FidesRequest(BaseModel):
    requested_at: str | None = None
    policy: FidesPolicy | None = None


class FidesCall(BaseModel):
    """The fields of Fides's call that Quietus reads. It ignores the others."""

    privacy_request_id: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,100}$")]
    direction: str
    callback_type: str
    identity: dict[str, Any]
    policy_action: str | None = None
    privacy_request: FidesRequest | None = None


@dataclass(frozen=True)
class Terms:
    """How a deployment reads Fides's calls."""

    subject_identities: Sequence[str]
    regulation: str
    token_lifetime: timedelta
    has_resolver: bool


def resume_path(reference: str) -> str:
    return f"/privacy-request/{reference}/resume"


def take(stores: StoreSet, terms: Terms, call: FidesCall, reply_to: str | None, token: str | None) -> bool:
    """Enter what the call asks for, and return whether Fides must halt. A repeated call enters nothing."""
    if (call.callback_type, call.direction) != ("pre", "two_way"):
        raise InvalidInputError(
            "in Fides, make this a pre-execution policy webhook with the direction two_way"
        )
    desk = Desk(stores)
    if not _has_erasure_rule(call):
        if call.policy_action == "access":
            access = _submission(desk, terms, call, RequestKind.ACCESS)
            if access.subject_ids or access.email:
                desk.submit_all([access], scheduled=True)
        return False
    if reply_to != resume_path(call.privacy_request_id):
        raise InvalidInputError("reply-to must be /privacy-request/ID/resume, with this call's id")
    if not (token and _TOKEN.fullmatch(token)):
        raise InvalidInputError("reply-to-token is missing, or is no token")
    erasure = _submission(desk, terms, call, RequestKind.ERASURE)
    can_be_matched = bool(erasure.subject_ids or (erasure.email and terms.has_resolver))
    desk.submit_all([erasure], scheduled=can_be_matched and call.policy_action == "erasure")
    return Halts(stores.ledger).begin(erasure.reference, token, terms.token_lifetime)


def _has_erasure_rule(call: FidesCall) -> bool:
    """`policy_action` is that of the policy's first rule alone, and an erasure may follow an access."""
    policy = call.privacy_request and call.privacy_request.policy
    actions = [each.action_type for each in policy.rules] if policy else []
    return call.policy_action == "erasure" or (call.policy_action == "access" and "erasure" in actions)


def _submission(desk: Desk, terms: Terms, call: FidesCall, kind: RequestKind) -> Submission:
    reference, received = call.privacy_request_id, _received(desk, call)
    ids = [value for name in terms.subject_identities if (value := _identity(call.identity, name))]
    email = _identity(call.identity, "email")
    if not (ids or email):  # Such as a phone number alone. An officer can say who it is about.
        return Submission(reference, kind, Regulation(terms.regulation), received, (), None, None)
    return Submission.checked(
        reference, received=received, subject_ids=ids, email=email, kind=kind, regulation=terms.regulation
    )


def _identity(identity: Mapping[str, Any], name: str) -> str | None:
    """Return one of the person's identities. A custom one may come with its label."""
    value = identity.get(name)
    if isinstance(value, dict):
        value = value.get("value", value)
    if value is not None and type(value) not in (str, int):
        raise InvalidInputError(f"the identity {name} must be text or a whole number")
    return None if value is None or not str(value).strip() else str(value)


def _received(desk: Desk, call: FidesCall) -> date:
    """Return the day on which the person asked Fides, since the deadline runs from then."""
    if requested_at := call.privacy_request and call.privacy_request.requested_at:
        return require_received(read_date(requested_at, None))
    try:
        return desk.get(call.privacy_request_id).received
    except NotFoundError:
        return date.today()
