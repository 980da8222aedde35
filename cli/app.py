"""The `quietus` program. Each group of commands is a module with a `commands`, listed here.

All of them load for `--help`, so a vendor's SDK or a web framework is imported inside the command.
"""

import os
import sys
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from typing import Annotated, Any, NoReturn

import typer
from typer.main import get_command

from .commands import (
    anchors,
    audit,
    demo,
    drift,
    erasure,
    evidence,
    export,
    history,
    holds,
    records,
    requests,
    retention,
    serve,
    setup,
    stores,
    tokens,
)
from .commands.operating import backup, fides, keys, migrate, sealing
from .commands.rights import approvals, correction, inferred, mentions, reads, restriction
from .mcp import command as mcp
from .output import Output
from .status import Status

UsageError: Any = next(kind for kind in typer.BadParameter.__mro__ if Exception in kind.__bases__)
"""The root of the parser's errors, which is Click's or Typer's own according to Typer's version."""

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.add_typer(demo.commands)
app.add_typer(setup.commands)
app.add_typer(serve.commands)
app.add_typer(mcp.commands)
app.add_typer(erasure.commands)
app.add_typer(retention.commands)
app.add_typer(correction.commands)
app.add_typer(stores.scrub_command)
app.add_typer(sealing.commands)
app.add_typer(holds.commands, name="hold")
app.add_typer(records.commands)
app.add_typer(history.commands)
app.add_typer(restriction.commands)
app.add_typer(mentions.commands)
app.add_typer(inferred.commands)
app.add_typer(reads.commands)
app.add_typer(requests.commands, name="requests")
app.add_typer(fides.commands, name="fides")
app.add_typer(approvals.commands, name="approvals")
app.add_typer(export.commands)
app.add_typer(drift.commands)
app.add_typer(audit.commands)
app.add_typer(evidence.commands)
app.add_typer(anchors.commands)
app.add_typer(keys.commands, name="keys")
app.add_typer(keys.keygen_command)
app.add_typer(backup.commands)
app.add_typer(migrate.commands)
app.add_typer(stores.commands, name="store")
app.add_typer(tokens.commands, name="token")


@app.callback(invoke_without_command=True)
def _quietus(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Erase a person from AI memory stores, and prove it with a signed receipt."""
    if version:
        print(f"quietus {metadata.version('quietus')}")
        raise typer.Exit
    if not context.invoked_subcommand:
        print(context.get_help(), file=sys.stderr)
        raise typer.Exit(Status.BAD_INPUT)


@cache
def _parser() -> Any:
    return get_command(app)


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    try:
        return int(_parser()(list(arguments), prog_name="quietus", standalone_mode=False) or 0)
    except UsageError as error:
        command = getattr(getattr(error, "ctx", None), "command_path", "quietus")
        Output("--json" in arguments).error("usage", f"{error.format_message()} See `{command} --help`.")
        return Status.BAD_INPUT


def main() -> NoReturn:
    """Run the program. Only the command's result goes to standard output: all else goes to standard error."""
    with open(os.dup(1), "w", encoding="utf-8") as sys.stdout:
        os.dup2(2, 1)
        status = run(sys.argv[1:])
    sys.stdout = sys.stderr
    sys.unraisablehook = lambda _: None  # Clients' finalisers fail noisily while Python shuts down.
    sys.exit(status)
