"""`mcp`: Quietus as tools for an agent. Who acts, and where files may go, are fixed here at the start."""

import asyncio
import os
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from ...governance import InvalidInputError
from ...governance.auth import Access, Grant, Limit, Needed, Role
from ...governance.config.model import Tenant
from ...governance.reach import Reach
from ...governance.validation import require_name
from ..command import Target, command
from ..output import Output

commands = Typer()

_TOKEN = "QUIETUS_MCP_TOKEN"
_WITH_TOOLS = (Role.READ, Role.DESK, Role.HOLDS, Role.AUDITOR)


@command(commands, json=False)
def mcp(
    out: Output,
    target: Target,
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help=f"Who acts. Default: the holder of ${_TOKEN}.")
    ] = None,
    role: Annotated[Role | None, Option(help="What --name may do. Default: read.")] = None,
    evidence_dir: Annotated[
        str | None, Option(metavar="DIR", help="The one folder that the evidence tool may write under.")
    ] = None,
) -> None:
    """Serve MCP tools over standard input and output."""
    if not find_spec("mcp"):
        raise InvalidInputError("this needs the MCP SDK: install Quietus with its `mcp` extra")
    from .server import serve
    from .tools import Session

    config, token = target.deployment.config, target.deployment.mcp_token
    if (token is None) == (name is None) or (role and name is None):
        variable = config.mcp_token_env if isinstance(config, Tenant) else _TOKEN
        setting = variable or "the tenant's `mcp_token_env`"
        raise InvalidInputError(f"say who acts, in one way: set {setting}, or pass --name and --role")
    if evidence_dir is not None and not os.path.isdir(evidence_dir):
        raise InvalidInputError("--evidence-dir must be a folder that exists")
    with target.with_stores(serves=True) as governor:
        access = Access(governor.ledger, target.deployment.admin_token)

        def authorize(needed: Needed, tool: str, honours: Limit) -> Grant:
            if name is None:
                return access.admit((token or "").strip(), needed, f"mcp {tool}", honours)
            claimed = Grant(require_name("a principal", name), role or Role.READ)
            claimed.require(needed)
            return claimed

        folder = Path(evidence_dir).resolve() if evidence_dir else None
        grant = authorize(_WITH_TOOLS, "start", Limit.BOTH)  # A token's limits never change.
        reach = Reach(governor.store_set, grant, partial(access.note_refusal, grant, "mcp"))
        session = Session(governor, grant.name, folder, reach, claimed=name is not None)
        asyncio.run(serve(session, authorize, out.stream))
