"""The arguments that several commands take. The options of every command are in `command.py`."""

from typing import Annotated

from typer import Argument, Option

TimeoutOption = Annotated[float, Option("--timeout", metavar="SECONDS", help="How long to wait for stores.")]
KeysOption = Annotated[
    list[str] | None, Option("--key", metavar="VKEY", help="A key to trust, from `quietus key`. Repeatable.")
]
AnchorsOption = Annotated[
    list[str] | None,
    Option("--anchor", metavar="PATH", help="An earlier checkpoint, or a folder of them. Repeatable."),
]
TsaCertOption = Annotated[
    str | None,
    Option("--tsa-cert", metavar="FILE", help="The time-stamp authority's root certificate, as PEM."),
]
Subject = Annotated[str, Argument(metavar="ID", help="The person's id in the stores.")]
OptionalSubject = Annotated[str | None, Argument(metavar="[ID]", help="One person. Default: everyone.")]
AliasesOption = Annotated[
    list[str] | None, Option("--alias", metavar="ID", help="Another id of this person. Repeatable.")
]
RequestedByOption = Annotated[str, Option(metavar="NAME", help="Who asked, for the receipt.")]
ScopeOption = Annotated[
    str | None,
    Option(
        "--scope", metavar="FIELD", help="ID is no user, but this field's value: run_id, agent_id, org_id..."
    ),
]
