"""`restrict`, `unrestrict` and `restrictions`."""

from contextlib import AbstractContextManager
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option, Typer

from ....governance import Governor, NotFoundError, Restriction
from ...command import Target, command
from ...output import Output

commands = Typer()

_Subject = Annotated[str, Argument(metavar="ID", help="The person's id in the stores.")]
_Memory = Annotated[
    str | None,
    Option("--memory", metavar="MEMORY_ID", help="One memory of theirs, and not the whole person."),
]
_UNKNOWN = "The restriction stands, but the ledger has no write under this id. Check its spelling."


@command(commands)
def restrict(
    out: Output,
    target: Target,
    subject: _Subject,
    reason: Annotated[str, Option("--reason", metavar="TEXT", help="Why. It is sealed until it is lifted.")],
    alias: Annotated[list[str] | None, Option("--alias", metavar="ID", help="Another id of theirs.")] = None,
    memory: _Memory = None,
) -> None:
    """Keep a person's data, and stop its use."""

    def place(opened: AbstractContextManager[Governor]) -> Restriction:
        with opened as governor:
            return governor.restrict(subject, reason=reason, aliases=alias or (), memory_id=memory)

    try:
        restriction = place(target.ledger_only(subject))
    except NotFoundError:  # The memory is older than the ledger. A store may be locked, so it is asked last.
        restriction = place(target.with_stores())
    out.document(asdict(restriction))
    out.line(restriction.id)
    out.note(_UNKNOWN if restriction.data_found is False else "The data is kept, and no process uses it now.")


@command(commands)
def unrestrict(out: Output, target: Target, subject: _Subject, memory: _Memory = None) -> None:
    """Lift the restriction of a person, or of one memory."""
    with target.ledger_only(subject) as governor:
        lifted, left = governor.unrestrict(subject, memory_id=memory), governor.restrictions(subject)
    out.document({"lifted": lifted, "remaining": [asdict(each) for each in left]})
    out.line("Lifted." if lifted else "There was no such restriction.")
    if left:
        out.note(f"Of this person's restrictions, {len(left)} still stand: see `quietus restrictions`.")


@command(commands)
def restrictions(
    out: Output,
    target: Target,
    subject: Annotated[str | None, Argument(metavar="[ID]", help="Only this person's.")] = None,
) -> None:
    """List the restrictions in force."""
    with target.ledger_only(subject) as governor:
        found = governor.restrictions(subject)
    out.document([asdict(each) for each in found])
    if found:
        rows = [(each.id, each.subject_id, each.memory_id, each.placed_at, each.reason) for each in found]
        out.table(["restriction", "subject", "memory", "placed", "reason"], rows)
    else:
        out.line("No restriction stands.")
