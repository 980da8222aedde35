"""`correct`, `memories` and `forget-memories`."""

from collections.abc import Sequence
from typing import Annotated

from typer import Argument, Option, Typer

from ....governance import Receipt
from ....governance.correction import FoundMemory
from ....governance.validation import DEFAULT_TIMEOUT
from ...command import Target, command
from ...options import RequestedByOption, Subject, TimeoutOption
from ...output import Output
from ...status import Status
from ...views import show_receipt

commands = Typer()
_Store = Annotated[str | None, Option("--store", metavar="NAME", help="Default: every store.")]


@command(commands)
def correct(
    out: Output,
    target: Target,
    memory_id: Annotated[str, Argument(metavar="MEMORY", help="The memory's id in its store.")],
    text: Annotated[str, Argument(metavar="TEXT", help="What the memory should say.")],
    expected: Annotated[
        str | None, Option(metavar="TEXT", help="What it says now. If it has changed, nothing is done.")
    ] = None,
    store: _Store = None,
    requested_by: RequestedByOption = "system",
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Replace a memory's text, erase its old versions, and sign a receipt."""
    with target.with_stores() as governor, out.progress("Correcting and reading back"):
        receipt = governor.correct(
            memory_id, text, expected, store=store, requested_by=requested_by, timeout=timeout
        )
    _show(out, receipt)


@command(commands)
def memories(
    out: Output,
    target: Target,
    subject: Subject,
    query: Annotated[
        str | None, Argument(metavar="[QUERY]", help="What to search for. Default: list them all.")
    ] = None,
    limit: Annotated[int | None, Option(metavar="N", help="Default: 20 with a query.")] = None,
    store: _Store = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """List or search a person's memories, to choose some to correct or erase."""
    with target.with_stores() as governor, out.progress("Reading"):
        found = governor.find_memories(subject, query, limit=limit, store=store, timeout=timeout)
    show_memories(out, found)


def show_memories(out: Output, found: Sequence[FoundMemory]) -> None:
    out.array(each.to_dict() for each in found)
    if found:
        out.table(("Memory", "Store", "Text"), [(e.memory_id, e.store, e.text or "") for e in found])
    else:
        out.line("No memory was found.")


@command(commands, "forget-memories")
def forget_memories(
    out: Output,
    target: Target,
    subject: Subject,
    memory_ids: Annotated[list[str], Argument(metavar="MEMORY...", help="Ids from `quietus memories`.")],
    store: _Store = None,
    requested_by: RequestedByOption = "system",
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Erase some of a person's memories, under one receipt."""
    with target.with_stores() as governor, out.progress("Erasing and reading back"):
        receipt = governor.forget_memories(
            subject, memory_ids, store=store, requested_by=requested_by, timeout=timeout
        )
    _show(out, receipt)


def _show(out: Output, receipt: Receipt) -> None:
    out.status = Status.of_chosen_memories(receipt)
    out.document(receipt.to_dict())
    show_receipt(out, receipt)
