"""`timeline`, `provenance` and `as-of`: what the ledger says happened. Each prints its limit."""

from collections.abc import Sequence
from typing import Annotated

from typer import Argument, Option, Typer

from ...governance.history.timeline import LIMIT, Event, Seal
from ...governance.history.versions import Version
from ..command import Target, command
from ..options import ScopeOption, Subject
from ..output import Output

commands = Typer()
_HEADERS = ("Recorded", "What", "Result", "Actor", "Details")


@command(commands)
def timeline(out: Output, target: Target, subject: Subject, scope: ScopeOption = None) -> None:
    """List what was done to a person's data, oldest first."""
    with target.ledger_only(subject) as governor:
        events = governor.timeline(subject, scope=scope)
        out.array(event.to_dict() for event in events)
        _show(out, _HEADERS, [_row(event) for event in events], LIMIT)


@command(commands)
def provenance(
    out: Output,
    target: Target,
    memory_id: Annotated[str, Argument(metavar="MEMORY", help="The memory's id in its store.")],
    store: Annotated[str | None, Option(metavar="NAME", help="Needed if several stores have the id.")] = None,
) -> None:
    """List a memory's versions, and who wrote each."""
    with target.ledger_only() as governor:
        found = governor.provenance(memory_id, store=store)
        out.document(found.to_dict())
        _show(out, _HEADERS, [_row(each, each.text) for each in found.versions], found.limit)


@command(commands, "as-of")
def as_of(
    out: Output,
    target: Target,
    subject: Subject,
    at: Annotated[str, Argument(metavar="TIME", help="Such as 2026-03-01 or 2026-03-01T09:30:00Z.")],
    valid: Annotated[bool, Option("--valid", help="What was true then, not what was recorded.")] = False,
    known_at: Annotated[
        str | None, Option(metavar="TIME", help="With --valid: leave out what was recorded later.")
    ] = None,
) -> None:
    """List a person's memories at some time."""
    with target.ledger_only(subject) as governor:
        then = governor.as_of(
            at, subject_id=subject, axis="valid" if valid else "recorded", known_at=known_at
        )
        out.document(then.to_dict())
        rows = [[each.memory_id or "", *_row(each.version, each.version.text)] for each in then.memories]
        _show(out, ("Memory", *_HEADERS), rows, then.limit)


def _row(event: Event, text: str | None = None) -> list[str]:
    details = {
        "text": text,
        "of": event.operation if event.type == "receipt" else None,
        "memory": event.memory,
        "scope": event.scope,
        "claimed actor": event.claimed_actor if event.authenticated else None,
        "source": event.source_ref,
        "declared words": None if event.declared is Seal.INTACT else event.declared,
        "valid from": event.valid_from,
        **(_succession(event) if isinstance(event, Version) else {}),
        "tags": ", ".join(event.tags),
        "derives from": ", ".join(event.derives_from),
    }
    claimed = " (claimed)" if event.claimed_actor and not event.authenticated else ""
    said = "; ".join(f"{name}: {value}" for name, value in details.items() if value)
    return [event.at, event.type, event.result or "", f"{event.actor or ''}{claimed}", said]


def _succession(version: Version) -> dict[str, str | None]:
    entries = {
        "entry": version.entry,
        "supersedes": version.supersedes,
        "superseded by": version.superseded_by,
    }
    return {"valid to": version.valid_to, **{name: str(at) for name, at in entries.items() if at is not None}}


def _show(out: Output, headers: Sequence[str], rows: Sequence[Sequence[str]], limit: str) -> None:
    if rows:
        out.table(headers, rows)
    else:
        out.line("Nothing is recorded.")
    out.line(f"Limit: {limit}")
