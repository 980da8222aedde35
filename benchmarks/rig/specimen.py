"""A small ledger with some of everything, for the campaigns that damage one."""

import itertools
from dataclasses import dataclass
from typing import Any

from quietus.governance.auth import Access, Role
from quietus.ledger import Ledger
from quietus.ledger.admin.rotation import rotate
from quietus.ledger.keys.keyring import KeyKind
from quietus.wrap import governor, wrap


class Notes:
    def __init__(self) -> None:
        self._rows: list[dict[str, str]] = []
        self._ids = itertools.count()

    def add(self, text: str, user_id: str) -> dict[str, Any]:
        self._rows.append({"id": f"m{next(self._ids)}", "memory": text, "user_id": user_id})
        return {"results": self._rows[-1:]}

    def search(self, query: str, user_id: str) -> list[dict[str, str]]:
        return [row for row in self.get_all(user_id)["results"] if query in row["memory"]]

    def get_all(self, user_id: str) -> dict[str, Any]:
        return {"results": [row for row in self._rows if row["user_id"] == user_id]}

    def delete_all(self, user_id: str) -> None:
        self._rows = [row for row in self._rows if row["user_id"] != user_id]


@dataclass(frozen=True)
class Specimen:
    receipts: list[str]
    checkpoints: list[str]
    """One after each step, oldest first."""


def fill(ledger: Ledger) -> Specimen:
    """Writes, erasures, a readmission, holds, tokens, and a rotation of the signing key."""
    memory, access, checkpoints = wrap(Notes(), ledger=ledger), Access(ledger), []
    rules = governor(memory)
    steps = [
        lambda: access.create("app", Role.WRITE),
        lambda: [memory.add("likes tea", user_id=name) for name in ("ann", "bob", "cat", "dan")],
        lambda: rules.holds.add("bob", reason="a dispute"),
        lambda: rules.forget("ann", requested_by="dpo"),
        lambda: rotate(ledger, KeyKind.SIGNING),
        lambda: rules.holds.release(rules.holds.add(tag="audit", reason="an audit").id),
        lambda: (access.create("old", Role.ADMIN), access.revoke("old")),
        lambda: rules.forget("cat"),
        lambda: (rules.readmit("cat"), memory.add("is back", user_id="cat")),
        lambda: rules.holds.add("dan", reason="a claim"),
    ]
    for step in steps:
        step()
        checkpoints.append(ledger.checkpoint())
    return Specimen([receipt.to_json() for receipt in rules.receipts()], checkpoints)
