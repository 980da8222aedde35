"""`mentions` and `kept-mentions`: finding a person in other subjects' data, and reviewing the hits."""

import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option, Typer

from ....governance import InvalidInputError, Mention, Review
from ....governance.mentions.scan import SCAN_TIMEOUT
from ...command import Target, command
from ...options import RequestedByOption, Subject, TimeoutOption
from ...output import Output, printable
from ...status import Status
from ...views import show_receipt

commands = Typer()

TermsOption = Annotated[
    list[str], Option("--term", metavar="TEXT", help="A name, an email or another term. Repeatable.")
]
RedactOption = Annotated[
    list[str] | None, Option("--redact", metavar="KEY", help="Take the terms out of this hit. Repeatable.")
]
EraseOption = Annotated[
    list[str] | None, Option("--erase", metavar="KEY", help="Erase this hit. Repeatable.")
]
KeepOption = Annotated[
    list[str] | None, Option("--keep", metavar="KEY=REASON", help="Keep this hit. Repeatable.")
]


@command(commands)
def mentions(
    out: Output,
    target: Target,
    subject: Subject,
    terms: TermsOption,
    review: Annotated[bool, Option("--review", help="Ask about each hit, and sign a receipt.")] = False,
    redact: RedactOption = None,
    erase: EraseOption = None,
    keep: KeepOption = None,
    store: Annotated[str | None, Option(metavar="NAME", help="Default: every store.")] = None,
    requested_by: RequestedByOption = "system",
    timeout: TimeoutOption = SCAN_TIMEOUT,
) -> None:
    """List other people's memories that name a person. Given decisions, carry them out and sign."""
    decisions = decisions_from(redact, erase, keep)
    with target.with_stores() as governor:
        if review or not decisions:
            with out.progress("Searching"):
                found = governor.mentions(subject, terms, store=store, timeout=timeout)
            if not review:
                out.status = Status.UNKNOWN if found.gaps else Status.OK
                show_mentions(out, found)
                return
            decisions |= ask_about(out, [each for each in found if each.key not in decisions])
        with out.progress("Changing and searching again"):
            receipt = governor.review_mentions(
                subject, terms, decisions, requested_by=requested_by, store=store, timeout=timeout
            )
    out.status = Status.of_verdict(receipt.verdict)
    out.document(receipt.to_dict())
    show_receipt(out, receipt)


@command(commands, "kept-mentions")
def kept_mentions(
    out: Output,
    target: Target,
    certificate_id: Annotated[str, Argument(metavar="RECEIPT", help="The id of a review's receipt.")],
) -> None:
    """List the hits that a review kept, with the reasons."""
    with target.ledger_only() as governor:
        kept = governor.kept_mentions(certificate_id)
    out.document(list(map(asdict, kept)))
    if kept:
        rows = [(each.key, each.store, each.copy, each.memory_id, each.reason) for each in kept]
        out.table(["key", "store", "copy class", "memory", "reason"], rows)
    else:
        out.line("The ledger has no reasons for this receipt: nothing was kept, or the watch has ended.")


def decisions_from(
    redact: Sequence[str] | None, erase: Sequence[str] | None, keep: Sequence[str] | None
) -> dict[str, Review]:
    given = [(key, Review("redact")) for key in redact or ()] + [
        (key, Review("erase")) for key in erase or ()
    ]
    given += [(key, Review("keep", reason)) for key, _, reason in (e.partition("=") for e in keep or ())]
    if len(decisions := dict(given)) < len(given):
        raise InvalidInputError("a hit has more than one decision")
    return decisions


def show_mentions(out: Output, found: Sequence[Mention]) -> None:
    out.document(list(map(asdict, found)))
    for line in (line for each in found for line in lines_of(each)):
        out.line(line)
    out.line(f"Hits: {len(found)}. Nothing was changed.")
    if found:
        out.line("Run it again with --review, or with --redact KEY, --erase KEY and --keep KEY=REASON.")


def ask_about(out: Output, found: Sequence[Mention]) -> dict[str, Review]:
    """Ask for a decision on each hit. Nothing is carried out unless every question has been answered."""
    decisions = {}
    for mention in found:
        for line in lines_of(mention):
            out.note(line)
        choices, answer = ["keep", "skip"] if mention.held else [*mention.actions, "skip"], ""
        while not (chosen := [each for each in choices if answer in (each, each[0])]):
            answer = _answer(f"{', '.join(choices)}? ").lower()
        reason = None
        while chosen == ["keep"] and not reason:
            reason = _answer("Why? ")
        for action in (each for each in mention.actions if each in chosen):
            decisions[mention.key] = Review(action, reason)
    return decisions


def _answer(question: str) -> str:
    print(printable(question), end="", file=sys.stderr, flush=True)
    if not (line := sys.stdin.readline()):
        raise InvalidInputError("the answers ended before the hits did, so nothing was changed")
    return line.strip()


def lines_of(mention: Mention) -> list[str]:
    where = [mention.store, f"under {mention.subject_id or 'no known user'}"]
    where += [f"memory {mention.memory_id}"] * bool(mention.memory_id) + ["legal hold"] * mention.held
    shown = [(mention.copy, mention.text)] * all(each.text != mention.text for each in mention.passages)
    shown += [(f"{each.copy}, {each.field}", each.text) for each in mention.passages]
    return [f"{mention.key} ({', '.join(where)})", *(f"  {label}: {text}" for label, text in shown)]
