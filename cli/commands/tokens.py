"""`token`: who may call the sidecar's own routes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option, Typer

from ...governance import InvalidInputError
from ...governance.auth import Access, Grant, Role
from ..command import Target, command
from ..output import Output

commands = Typer(help="Grant and revoke access to the sidecar.")

Name = Annotated[str, Argument(metavar="NAME", help="A service or a job. It stays in the log for good.")]


@contextmanager
def _access(target: Target) -> Iterator[Access]:
    with target.ledger_only() as governor:
        yield Access(governor.ledger)


def _described(grant: Grant, *without: str) -> dict[str, object]:
    return {name: value for name, value in asdict(grant).items() if value is not None and name not in without}


def _limits(grant: Grant) -> str:
    limits = [
        grant.stores and f"stores {', '.join(grant.stores)}",
        grant.subject_prefix and f"prefix {grant.subject_prefix}",
        grant.expires and f"{'expired' if grant.expired else 'expires'} {grant.expires}",
        grant.made_by and f"made by {grant.made_by}",
    ]
    return "; ".join(str(each) for each in limits if each)


@command(commands)
def create(
    out: Output,
    target: Target,
    name: Name,
    role: Annotated[Role, Option("--role", help="What the token may do.")] = Role.READ,
    store: Annotated[
        list[str] | None, Option("--store", metavar="NAME", help="Limit it to this store. Repeatable.")
    ] = None,
    subject_prefix: Annotated[
        str | None, Option(metavar="TEXT", help="Limit it to the subject ids that begin with this.")
    ] = None,
    expires: Annotated[
        str | None, Option(metavar="WHEN", help="A time with its zone, or a date for its start in UTC.")
    ] = None,
    by: Annotated[
        str | None,
        Option("--by", metavar="NAME", help="Your own token's name. Nothing checks that it is yours."),
    ] = None,
) -> None:
    """Make a token, and print it once."""
    if store and not role.covers(Role.READ):
        raise InvalidInputError(f"all that the role {role} does spans every store: leave --store out")
    if subject_prefix is not None and role is Role.METRICS:
        raise InvalidInputError("the metrics count everybody: leave --subject-prefix out")
    with _access(target) as access:
        token = access.create(
            name, role, stores=store or None, subject_prefix=subject_prefix, expires=expires, made_by=by
        )
        grant = access.grant(name) or Grant(name, role)
        out.document({**_described(grant, "created"), "token": token})
        out.line(token)
        out.note(f"Made {name}, with the role {role}. Keep the token: it cannot be shown again.")
        if unknown := sorted(set(store or ()) - target.deployment.config.stores.keys()):
            out.note(f"The configuration has no store named {' or '.join(unknown)}: check the spelling.")


@command(commands, "list")
def list_tokens(out: Output, target: Target) -> None:
    """List the tokens that were not revoked, with their limits."""
    with _access(target) as access:
        grants = access.grants()
        out.document([_described(each) for each in grants])
        if grants:
            out.table(
                ["name", "role", "created", "limits"],
                [(g.name, g.role, g.created, _limits(g)) for g in grants],
            )
        else:
            out.line("The ledger has no token. `quietus token create NAME --role ROLE` makes one.")


@command(commands)
def revoke(out: Output, target: Target, name: Name) -> None:
    """Revoke a token. Running sidecars refuse it at once."""
    with _access(target) as access:
        access.revoke(name)
        out.document({"revoked": name})
        out.line(f"Revoked {name}.")
