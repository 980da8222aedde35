"""`forget`, `recheck`, `vendor-request` and `readmit`."""

from collections.abc import Iterator
from typing import Annotated

from typer import Argument, Option, Typer

from ...governance import Governor, InvalidInputError, Preview, Receipt, Verdict
from ...governance.jobs.rechecks import due, second_look, second_looks
from ...governance.subjects import alias_texts, in_scope, subject_text
from ...governance.validation import DEFAULT_TIMEOUT
from ..command import Target, command
from ..options import AliasesOption, OptionalSubject, RequestedByOption, ScopeOption, Subject, TimeoutOption
from ..output import Output
from ..status import Status
from ..views import show_awaiting_vendor, show_preview, show_receipt, show_receipts

commands = Typer()


@command(commands)
def forget(
    out: Output,
    target: Target,
    subject: Subject,
    dry_run: Annotated[bool, Option("--dry-run", help="Show what is there, and change nothing.")] = False,
    scope: ScopeOption = None,
    aliases: AliasesOption = None,
    derived: Annotated[
        bool, Option("--derived", help="Also erase what was derived from their memories, under others.")
    ] = False,
    requested_by: RequestedByOption = "system",
    expected_manifest: Annotated[
        str | None, Option(metavar="HASH", help="Erase only if the data is as that dry run showed.")
    ] = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Erase a person or a scope from every store, and sign a receipt."""
    subject, aliases = subject_text(subject), alias_texts(aliases or ())
    with target.with_stores() as governor:
        with out.progress("Looking" if dry_run else "Erasing and reading back"):
            result = governor.forget(
                subject,
                scope=scope,
                dry_run=dry_run,
                aliases=aliases,
                derived=derived,
                requested_by=requested_by,
                expected_manifest=expected_manifest,
                timeout=timeout,
            )
        if isinstance(result, Preview):
            out.document(result.to_dict())
            show_preview(out, result)
        else:
            report_receipt(out, result)


@command(commands)
def recheck(
    out: Output,
    target: Target,
    subject: OptionalSubject = None,
    scope: ScopeOption = None,
    erase: Annotated[bool, Option("--erase", help="Erase again what has come back.")] = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Look again for one erased person, or for all on watch."""
    if subject is None and scope is not None:
        raise InvalidInputError("--scope says which field an id is in: give the id too")
    deployment = target.deployment
    erase = erase or deployment.config.on_return == "erase"
    with target.with_stores() as governor:
        if subject is None:
            _recheck_watched(out, governor, timeout, erase)
            if expired := governor.requests.expire(deployment.config.register_months):
                out.note(f"Closed requests that have left the register: {expired}.")
            return
        with out.progress("Reading back"):
            look = second_look(governor, subject_text(in_scope(subject, scope)), erase=erase, timeout=timeout)
        if look.problem:
            out.note(look.problem)
        report_receipt(out, look.receipts[-1])


@command(commands, "vendor-request")
def vendor_request(
    out: Output,
    target: Target,
    subjects: Annotated[
        list[str] | None, Argument(metavar="[ID]...", help="Only these people. By default, everybody.")
    ] = None,
    store: Annotated[str | None, Option(metavar="NAME", help="The store, if several are waiting.")] = None,
) -> None:
    """Print the request for a vendor to delete what its API cannot."""
    with target.with_stores() as governor:
        with out.progress("Writing the request"):
            request = governor.vendor_request(subjects or (), store=store)
        out.document(request.to_dict())
        if not out.as_json:
            out.stream.write(request.text)
        out.note(f"Receipts in the request: {len(request.receipts):,}. Send it to {request.vendor}.")
        for why, receipts in ("under a legal hold", request.held), ("to recheck first", request.not_ready):
            if receipts:
                out.note(f"Left out, {why}: {', '.join(receipts)}")


@command(commands)
def readmit(out: Output, target: Target, subject: Subject, scope: ScopeOption = None) -> None:
    """Let an erased person who came back write again."""
    with target.ledger_only(subject) as governor:
        readmitted = governor.readmit(subject, scope=scope)
        out.document({"subject_id": subject, "readmitted": readmitted})
        out.line(
            str(in_scope(subject, scope)),
            " may write again." if readmitted else " was not fenced: nothing changed.",
        )


def report_receipt(out: Output, receipt: Receipt) -> None:
    out.status = Status.of_receipt(receipt)
    out.document(receipt.to_dict())
    show_receipt(out, receipt)


def _recheck_watched(out: Output, governor: Governor, timeout: float, erase: bool) -> None:
    def counted(subjects: list[str]) -> Iterator[str]:
        for done, subject in enumerate(subjects):
            advance(done, len(subjects))
            yield subject

    with out.progress("Reading back") as advance:
        looks = list(second_looks(governor, counted(due(governor)), erase=erase, timeout=timeout))
    receipts = [receipt for look in looks for receipt in look.receipts]
    out.document([receipt.to_dict() for receipt in receipts])
    if not looks:
        out.line("Nobody is on watch.")
        return
    out.status = Status.of_verdict(Verdict.worst(look.verdict for look in looks))
    show_receipts(out, receipts)
    for look in looks:
        if look.problem:
            out.note(f"{look.subject}: {look.problem}")
        if look.receipts and (last := look.receipts[-1]).downstream_error and not last.awaits_vendor:
            out.line("! ", look.subject, f" - {last.downstream_error}")
    show_awaiting_vendor(out, sum(look.receipts[-1].awaits_vendor for look in looks if look.receipts))
