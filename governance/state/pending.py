"""What waits for a second person, in the ledger.

An asking never changes: a different preview is another asking, with another id. Its details name people
and quote memories, so they are sealed under a key of its own, which every ending destroys.
"""

import json
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Any

from ...ledger import Ledger
from ...ledger.tlog.entry import Entry
from ...ledger.transaction import Transaction, View
from ..actor import actor_fields
from ..auth import ForbiddenError
from ..two_people import RULE, caller, require_named

DETAILS = "asking"
ASKED = "approval/asked"
"""The fact, by id, that an asking has not ended."""
APPROVED = "approval/given"
"""By id: it is being carried out."""
DECLINED = "approval/declined"
"""By request: its last asking was declined."""
ABOUT = "approval/about"
"""By each of an asking's `about`, and its id."""


class Outcome(StrEnum):
    DONE = "done"
    FAILED = "failed"
    DECLINED = "declined"
    VOID = "void"
    LAPSED = "lapsed"


@dataclass(frozen=True)
class Shown:
    """An action's preview."""

    lines: Sequence[tuple[str, str]]
    """What the approver reads: each a label and a text."""
    terms: Any
    """As JSON, all that must still be so when it is approved."""
    about: Sequence[str] = ()
    """What its details name or quote: keyed references of people, memories and requests, and holds' ids."""


def memory_key(ledger: Ledger, memory_id: str) -> str:
    return ledger.lookup.reference("quoted memory", memory_id)


def digest_of(ledger: Ledger, value: object) -> str:
    return ledger.lookup.reference("approval", json.dumps(value, sort_keys=True))


def has_lapsed(asking: Entry) -> bool:
    return datetime.fromisoformat(asking["expires"]) <= datetime.now(UTC)


def askings_about(view: View, key: str) -> list[Entry]:
    """Return the askings that name the person, memory or request, and that nobody has approved."""
    return [each for each in view.facts_under(f"{ABOUT}/{key}") if not view.fact(f"{APPROVED}/{each['id']}")]


def ask(
    ledger: Ledger,
    action: str,
    arguments: Mapping[str, Any],
    shown: Shown,
    *,
    request: str | None = None,
    askers: Sequence[str] = (),
) -> str:
    """Put an action to a second person, and return the asking's id. Asking the same again changes nothing.

    `askers` are the principals who had a hand in it, the chief one last. By default it is the actor.
    """
    require_named(ledger)
    askers = askers or [actor_fields().get("actor", "")]
    name, same = f"A-{secrets.token_hex(5)}", f"approval/for/{digest_of(ledger, arguments)}"
    about = [f"{ABOUT}/{key}/{name}" for key in dict.fromkeys([*shown.about, *filter(None, [request])])]
    terms = digest_of(ledger, shown.terms)
    fields: dict[str, Any] = {"asked_by": askers[-1], "askers": sorted({*askers}), **actor_fields()}
    if caller().claimed:
        fields["claimed"] = True
    if request:
        fields |= {"request": request, "clears": [f"{DECLINED}/{request}"]}

    def record(transaction: Transaction) -> str:
        if not (rule := transaction.fact(RULE)):
            raise ForbiddenError("the two-person rule has just been lifted, and nothing changed: try again")
        if earlier := transaction.fact(same):
            is_alike = earlier["terms"] == terms and not has_lapsed(earlier)
            if is_alike or transaction.fact(f"{APPROVED}/{earlier['id']}"):
                return str(earlier["id"])
            end(transaction, earlier["id"], Outcome.LAPSED if has_lapsed(earlier) else Outcome.VOID)
        details = {"arguments": arguments, "lines": shown.lines, "terms": shown.terms}
        transaction.vault.put_sealed(name, DETAILS, details)
        expires = datetime.now(UTC) + timedelta(seconds=rule["seconds"])
        transaction.append(
            "approval_request",
            id=name,
            action=action,
            terms=terms,
            expires=expires.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            sets=[f"{ASKED}/{name}", same, *about],
            **fields,
        )
        return name

    return ledger.commit(record)


def end(transaction: Transaction, name: str, outcome: Outcome, **fields: str) -> bool:
    """End an asking and destroy its details. Return False if it had ended."""
    if not (asking := transaction.fact(f"{ASKED}/{name}")):
        return False
    transaction.vault.shred_locator(name)
    request = asking.get("request") if outcome is Outcome.DECLINED else None
    transaction.append(
        "approval_end",
        id=name,
        outcome=outcome,
        clears=[*asking["sets"], f"{APPROVED}/{name}"],
        sets=[f"{DECLINED}/{request}"] if request else [],
        **fields,
    )
    return True


def void_about(transaction: Transaction, keys: Iterable[str]) -> None:
    """End the askings that name or quote what has been erased or changed."""
    for key in keys:
        for asking in askings_about(transaction, key):
            end(transaction, asking["id"], Outcome.VOID)
