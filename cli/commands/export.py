"""`export`, `certificate` and `certificates`: what is handed to the person."""

import os
from datetime import datetime
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from ...governance import InvalidInputError
from ...governance.requests.model import RequestKind, RequestStatus
from ...governance.validation import DEFAULT_TIMEOUT
from ..command import Target, command
from ..options import AliasesOption, Subject, TimeoutOption
from ..output import Output
from ..status import Status

commands = Typer()

_DAY = ["%Y-%m-%d"]


@command(commands)
def export(
    out: Output,
    target: Target,
    subject: Subject,
    aliases: AliasesOption = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    page: Annotated[bool, Option("--page", help="Print a readable HTML page instead.")] = False,
) -> None:
    """Print, as JSON, what each store holds on a person, and its history."""
    if page and out.as_json:
        raise InvalidInputError("give --page or --json, not both")
    with target.with_stores() as governor:
        with out.progress("Reading"):
            result = governor.export(subject, aliases=aliases or (), timeout=timeout)
        issuer = target.deployment.config.issuer
        print(result.to_html(issuer=issuer) if page else result.to_json(), file=out.stream)
        if not result.complete:
            out.note("A store could not be read in full, so this export may lack data.")
            out.status = Status.UNKNOWN


@command(commands, json=False)
def certificate(
    out: Output,
    target: Target,
    certificate_id: Annotated[str, Argument(metavar="RECEIPT", help="The receipt's id.")],
    subject: Annotated[str | None, Option(metavar="ID", help="Name this id, even after the watch.")] = None,
) -> None:
    """Print a receipt as a signed HTML page for the person."""
    with target.ledger_only(subject) as governor:
        out.stream.write(
            governor.certificate(certificate_id, subject, issuer=target.deployment.config.issuer)
        )


@command(commands)
def certificates(
    out: Output,
    target: Target,
    file: Annotated[Path, Option("--out", metavar="FILE", help="The zip archive. It must not exist yet.")],
    status: Annotated[list[RequestStatus] | None, Option(help="Only requests with this status.")] = None,
    kind: Annotated[RequestKind | None, Option(help="Only requests of this kind.")] = None,
    received_from: Annotated[datetime | None, Option(formats=_DAY, help="The first day of receipt.")] = None,
    received_to: Annotated[datetime | None, Option(formats=_DAY, help="The last day of receipt.")] = None,
    overdue: Annotated[bool, Option("--overdue", help="Only requests that are overdue.")] = False,
) -> None:
    """Write the requests' certificates and a summary sheet into one zip archive."""
    if os.path.lexists(file):
        raise InvalidInputError(f"{file} exists: choose another name")
    with target.ledger_only() as governor, out.progress("Writing certificates"):
        zipped = governor.certificates(
            issuer=target.deployment.config.issuer,
            status=status or None,
            kind=kind,
            received_from=received_from.date() if received_from else None,
            received_to=received_to.date() if received_to else None,
            overdue=overdue or None,
        )
    with open(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as opened:
        opened.write(zipped)
    out.document({"file": str(file)})
    out.line("Archive: ", file)
