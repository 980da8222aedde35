"""The MCP tools for what waits for a second person. Governance checks the role that each action needs."""

from dataclasses import asdict

from pydantic import Field

from ...governance.auth import Role
from ...governance.validation import DEFAULT_TIMEOUT
from .tools import Answer, Session, Tool


class Approvals(Tool):
    """List what waits for a second person's approval, oldest first, each with its preview."""

    role = Role.HOLDS
    offset: int = Field(0, ge=0)
    limit: int = Field(50, ge=1, le=1000)

    def run(self, session: Session) -> Answer:
        waiting = session.governor.approvals.list(offset=self.offset, limit=self.limit)
        return {"approvals": [asdict(each) for each in waiting]}


class Approve(Tool):
    """Approve what somebody else asked for, and carry it out for good. Only once its preview is confirmed."""

    role = Role.HOLDS
    effect = "destroys"
    id: str = Field(description="From the tool `approvals`.")
    timeout: float = Field(DEFAULT_TIMEOUT, description="Seconds to wait for the stores.")

    def run(self, session: Session) -> Answer:
        done = session.governor.approvals.approve(self.id, timeout=self.timeout)
        return {"ok": not done.problem, **done.to_dict()}


class Decline(Tool):
    """End something that waits for approval, with nothing done."""

    role = Role.HOLDS
    effect = "adds"
    id: str = Field(description="From the tool `approvals`.")

    def run(self, session: Session) -> Answer:
        session.governor.approvals.decline(self.id)
        return {"declined": True}


TOOLS: dict[str, type[Tool]] = {"approvals": Approvals, "approve": Approve, "decline": Decline}
