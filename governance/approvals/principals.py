"""Who may approve.

A principal is a token's name, for all time: a name that is revoked and given again is still whoever asked,
and still has every maker that it ever had.
"""

import threading
from collections import defaultdict
from collections.abc import Iterable

from ...ledger import Ledger
from ..auth import ForbiddenError, Role, grant_named
from ..two_people import caller


class Makers:
    """Who made whose token. A revoked grant is no fact, so the log is read, each entry once."""

    def __init__(self) -> None:
        self._made_by, self._read, self._lock = defaultdict[str, set[str]](set), 0, threading.Lock()

    def require_apart(self, ledger: Ledger, approver: str, askers: Iterable[str]) -> None:
        """Raise if the approver asked, or if a chain of makers joins the approver and one who did."""
        with self._lock:
            for entry in ledger.entries(self._read):
                if entry.type == "grant" and (maker := entry.get("made_by")):
                    self._made_by[entry["name"]].add(maker)
                self._read = entry.index + 1
            for asker in askers:
                if asker == approver:
                    raise ForbiddenError("you had a hand in asking for this, so somebody else must approve")
                if asker in self._behind(approver) or approver in self._behind(asker):
                    raise ForbiddenError(
                        f"{asker} asked for this, and one of you made the other's token, "
                        "so somebody else must approve"
                    )

    def _behind(self, name: str) -> set[str]:
        found, newest = set[str](), {name}
        while newest := {maker for each in newest for maker in self._made_by.get(each, ())} - found:
            found |= newest
        return found


def require_standing(ledger: Ledger, name: str | None, role: Role) -> str:
    """Return the caller's name, if a token in force proves it, and has the role and no limits."""
    with ledger.read() as view:
        grant = grant_named(view, name) if name and not caller().claimed else None
    if not grant or grant.expired:
        raise ForbiddenError("only a token in force can decide this: a name that is merely given cannot")
    grant.require(role)
    return grant.name
