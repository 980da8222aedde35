"""`export`: what is held on one person."""

from typer import Typer

from ...governance.validation import DEFAULT_TIMEOUT
from ..command import Target, command
from ..options import AliasesOption, Subject, TimeoutOption
from ..output import Output
from ..status import Status

commands = Typer()


@command(commands)
def export(
    out: Output,
    target: Target,
    subject: Subject,
    aliases: AliasesOption = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Print, as JSON, what each store holds on a person, and its history."""
    with target.with_stores() as governor:
        with out.progress("Reading"):
            result = governor.export(subject, aliases=aliases or (), timeout=timeout)
        print(result.to_json(), file=out.stream)
        if not result.complete:
            out.note("A store could not be read in full, so this export may lack data.")
            out.status = Status.UNKNOWN
