"""`requests answer ...`, and the looks that come before: the requests that need somebody's decision."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option, Typer

from ....governance.mentions.model import Mentions
from ....governance.mentions.scan import SCAN_TIMEOUT
from ....governance.requests.answers import Answer
from ....governance.requests.model import WAITING
from ....governance.validation import DEFAULT_TIMEOUT
from ...command import Target, command
from ...options import TimeoutOption
from ...output import Output
from ...status import Status
from ...views import show_receipt
from .correction import show_memories
from .mentions import EraseOption, KeepOption, RedactOption, ask_about, decisions_from, lines_of

commands = Typer()
_answers = Typer(help="Answer a request that needs somebody's decision.")
commands.add_typer(_answers, name="answer")

Reference = Annotated[str, Argument(metavar="REF", help="The request's reference.")]
_Store = Annotated[str | None, Option("--store", metavar="NAME", help="Default: every store.")]
_More = Annotated[bool, Option("--more", help="Leave the request open for another answer.")]
_Review = Annotated[bool, Option("--review", help="Ask about each hit that has no decision.")]
_Terms = Annotated[
    list[str] | None,
    Option("--term", metavar="TEXT", help="Beside the request's name and email. Repeatable."),
]


@command(commands)
def memories(
    out: Output,
    target: Target,
    reference: Reference,
    query: Annotated[str | None, Argument(metavar="[QUERY]", help="Default: list them all.")] = None,
    limit: Annotated[int | None, Option(metavar="N", help="Default: 20 with a query.")] = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """List or search the memories of a request's person."""
    with target.with_stores() as governor, out.progress("Reading"):
        found = governor.requests.memories(reference, query, limit=limit, timeout=timeout)
    show_memories(out, found)


@command(commands)
def mentions(
    out: Output,
    target: Target,
    references: Annotated[
        list[str] | None, Argument(metavar="[REF...]", help="Default: every open mentions request.")
    ] = None,
    terms: _Terms = None,
    timeout: TimeoutOption = SCAN_TIMEOUT,
) -> None:
    """List the mentions of these requests' people, in one pass."""
    with target.with_stores() as governor, out.progress("Searching"):
        desk = governor.requests
        references = references or [each.reference for each in desk.list(status=WAITING, kind="mentions")]
        found = desk.mentions(references, terms or (), timeout=timeout)
    out.array(
        {"reference": reference, "mentions": list(map(asdict, hits)), "gaps": hits.gaps}
        for reference, hits in found.items()
    )
    for reference, hits in found.items():
        _list(out, reference, hits)
    out.line("Next: quietus requests answer mentions REF --review" if found else "No such request is open.")
    out.status = Status.UNKNOWN if any(each.gaps for each in found.values()) else Status.OK


@command(commands)
def inferred(
    out: Output, target: Target, reference: Reference, timeout: TimeoutOption = DEFAULT_TIMEOUT
) -> None:
    """List the inferred memories for whose review an erasure waits."""
    with target.with_stores() as governor, out.progress("Reading"):
        found = governor.requests.inferred(reference, timeout=timeout)
    out.array(map(asdict, found))
    _list(out, reference, found)


@command(_answers, "correction")
def answer_correction(
    out: Output,
    target: Target,
    reference: Reference,
    memory_id: Annotated[str, Argument(metavar="MEMORY", help="An id from `quietus requests memories`.")],
    text: Annotated[str, Argument(metavar="TEXT", help="What the memory should say.")],
    expected: Annotated[
        str | None, Option(metavar="TEXT", help="What it says now. If it has changed, nothing is done.")
    ] = None,
    store: _Store = None,
    more: _More = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Correct one of the person's memories."""
    with target.with_stores() as governor, out.progress("Correcting and reading back"):
        answer = governor.requests.answer_correction(
            reference, memory_id, text, expected, store=store, more=more, timeout=timeout
        )
    _show(out, answer)


@command(_answers, "memories")
def answer_memories(
    out: Output,
    target: Target,
    reference: Reference,
    memory_ids: Annotated[
        list[str], Argument(metavar="MEMORY...", help="Ids from `quietus requests memories`.")
    ],
    store: _Store = None,
    more: _More = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Erase some of the person's memories."""
    with target.with_stores() as governor, out.progress("Erasing and reading back"):
        answer = governor.requests.answer_memories(
            reference, memory_ids, store=store, more=more, timeout=timeout
        )
    _show(out, answer)


@command(_answers, "mentions")
def answer_mentions(
    out: Output,
    target: Target,
    reference: Reference,
    terms: _Terms = None,
    review: _Review = False,
    redact: RedactOption = None,
    erase: EraseOption = None,
    keep: KeepOption = None,
    timeout: TimeoutOption = SCAN_TIMEOUT,
) -> None:
    """Redact, erase or keep each mention of the person. With no hit, no decision is needed."""
    decisions, sought = decisions_from(redact, erase, keep), terms or ()
    with target.with_stores() as governor:
        desk = governor.requests
        if review:
            with out.progress("Searching"):
                [found] = desk.mentions([reference], sought, timeout=timeout).values()
            decisions |= ask_about(out, [each for each in found if each.key not in decisions])
        with out.progress("Changing and searching again"):
            answer = desk.answer_mentions(reference, sought, decisions, timeout=timeout)
    _show(out, answer)


@command(_answers, "inferred")
def answer_inferred(
    out: Output,
    target: Target,
    reference: Reference,
    review: _Review = False,
    erase: EraseOption = None,
    keep: KeepOption = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Erase or keep each inferred memory, and finish the erasure that waits for this."""
    decisions = decisions_from(None, erase, keep)
    with target.with_stores() as governor:
        desk = governor.requests
        if review:
            found = desk.inferred(reference, timeout=timeout)
            decisions |= ask_about(out, [each for each in found if each.key not in decisions])
        with out.progress("Erasing and reading back"):
            answer = desk.answer_inferred(reference, decisions, timeout=timeout)
    _show(out, answer)


def _list(out: Output, reference: str, hits: Mentions) -> None:
    out.line(reference, f": {len(hits):,} to review")
    for line in (line for each in hits for line in lines_of(each)):
        out.line(line)


def _show(out: Output, answer: Answer) -> None:
    request, receipt = answer.request, answer.receipt
    out.document(answer.to_dict())
    if receipt:
        show_receipt(out, receipt)
    out.line(request.reference, f" is {request.status.replace('_', ' ')}.")
    if answer.problem and answer.problem != (receipt and receipt.downstream_error):
        out.line("! ", answer.problem)
    out.status = Status.of_verdict(receipt.verdict) if receipt else Status.REFUSED
