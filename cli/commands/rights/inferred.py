"""`inferred` and `drop-subject-field`: people whom other users' rows name."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option, Typer

from ....governance.validation import DEFAULT_TIMEOUT
from ...command import Target, command
from ...options import RequestedByOption, Subject, TimeoutOption
from ...output import Output
from ...status import Status
from ...views import show_receipt
from .mentions import EraseOption, KeepOption, ask_about, decisions_from, lines_of

commands = Typer()


@command(commands)
def inferred(
    out: Output,
    target: Target,
    subject: Subject,
    review: Annotated[bool, Option("--review", help="Ask about each memory, and sign a receipt.")] = False,
    erase: EraseOption = None,
    keep: KeepOption = None,
    store: Annotated[str | None, Option(metavar="NAME", help="Default: every store.")] = None,
    requested_by: RequestedByOption = "system",
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """List the memories inferred from calls in which a person spoke. Given decisions, carry them out."""
    decisions = decisions_from(None, erase, keep)
    with target.with_stores() as governor:
        if review or not decisions:
            found = governor.inferred(subject, store=store, timeout=timeout)
            if not review:
                out.document(list(map(asdict, found)))
                for line in (line for each in found for line in lines_of(each)):
                    out.line(line)
                out.line(f"To review: {len(found)}. Nothing was changed.")
                if found:
                    out.line("Run it again with --review, or with --erase KEY and --keep KEY=REASON.")
                return
            decisions |= ask_about(out, [each for each in found if each.key not in decisions])
        with out.progress("Erasing and reading back"):
            receipt = governor.review_inferred(
                subject, decisions, requested_by=requested_by, store=store, timeout=timeout
            )
    out.status = Status.of_verdict(receipt.verdict)
    out.document(receipt.to_dict())
    show_receipt(out, receipt)


@command(commands, "drop-subject-field")
def drop_subject_field(
    out: Output,
    target: Target,
    name: Annotated[str, Argument(metavar="FIELD", help="One of the store's subject_fields.")],
    store: Annotated[str | None, Option(metavar="NAME", help="Needed if there are several.")] = None,
) -> None:
    """Stop taking a field's value for a person's id. First take it out of every process's options."""
    with target.with_stores() as governor:
        left = governor.drop_subject_field(name, store=store)
    out.document({"subject_fields": left})
    out.line(f"The store's subject fields are now: {', '.join(left) or 'none'}.")
