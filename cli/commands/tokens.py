"""`token`: who may call the sidecar's own routes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option, Typer

from ...governance.auth import Access, Role
from ..command import Target, command
from ..output import Output

commands = Typer(help="Grant and revoke access to the sidecar.")

Name = Annotated[str, Argument(metavar="NAME", help="A service or a job. It stays in the log for good.")]


@contextmanager
def _access(target: Target) -> Iterator[Access]:
    with target.ledger_only() as governor:
        yield Access(governor.ledger)


@command(commands)
def create(
    out: Output,
    target: Target,
    name: Name,
    role: Annotated[Role, Option("--role", help="Each may do all that the ones before it may.")] = Role.READ,
) -> None:
    """Make a token, and print it once."""
    with _access(target) as access:
        token = access.create(name, role)
        out.document({"name": name, "role": role, "token": token})
        out.line(token)
        out.note(f"Made {name}, with the role {role}. Keep the token: it cannot be shown again.")


@command(commands, "list")
def list_tokens(out: Output, target: Target) -> None:
    """List the tokens in force, by name."""
    with _access(target) as access:
        grants = access.grants()
        out.document([asdict(each) for each in grants])
        if grants:
            out.table(["name", "role", "created"], [(g.name, g.role, g.created) for g in grants])
        else:
            out.line("The ledger has no token. `quietus token create NAME --role ROLE` makes one.")


@command(commands)
def revoke(out: Output, target: Target, name: Name) -> None:
    """Revoke a token. Running sidecars refuse it at once."""
    with _access(target) as access:
        access.revoke(name)
        out.document({"revoked": name})
        out.line(f"Revoked {name}.")
