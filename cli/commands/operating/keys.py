"""`keygen` and `keys`: making, rotating and retiring the signing key and the root key."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from ....ledger.admin import rotation
from ....ledger.keys.keyring import KeyKind, Keyring, make_keys
from ...command import Target, command
from ...output import Output

commands = Typer(help="List, rotate and retire the ledger's keys.")
keygen_command = Typer()

Kind = Annotated[KeyKind, Argument(metavar="signing|root", case_sensitive=False, help="Which key.")]


@command(keygen_command)
def keygen(
    out: Output,
    folder: Annotated[Path, Argument(metavar="DIR", help="Where to write signing.key and root.key.")],
    add: Annotated[KeyKind | None, Option(help="Add the next key to that file, for a rotation.")] = None,
) -> None:
    """Make keys to keep apart from the ledger."""
    if add:
        Keyring(add, folder / add.file, supplied=False).add()
        out.document({"folder": str(folder.resolve())})
        out.line(f"Give {folder / add.file} to every host, then run `quietus keys rotate {add}`.")
        return
    key = make_keys(folder)
    out.note(f"Wrote two keys in {folder}. Name them in QUIETUS_SIGNING_KEY_FILE and QUIETUS_ROOT_KEY_FILE.")
    out.note("Give this key to whoever checks receipts:")
    out.document({"folder": str(folder.resolve()), "key": key})
    out.line(key)


@command(commands, "list")
def list_keys(out: Output, target: Target) -> None:
    """List every key that the ledger has used or holds. Prints no secret."""
    with closing(target.deployment.ledger()) as opened:
        keys = rotation.list_keys(opened)
        out.array(map(asdict, keys))
        out.table(["kind", "state", "key"], [(key.kind, key.state, key.id) for key in keys])


@command(commands)
def rotate(out: Output, target: Target, kind: Kind) -> None:
    """Move to a new key. Writers go on."""
    with closing(target.deployment.ledger()) as opened:
        with out.progress("Rotating"):
            key = rotation.rotate(opened, kind)
        out.document({"kind": kind, "key": key})
        out.line(key)
        out.note(f"Back up {kind.file} and the ledger, then run `quietus keys retire {kind}`.")


@command(commands)
def retire(
    out: Output,
    target: Target,
    kind: Kind,
    backed_up: Annotated[
        bool, Option("--backed-up", help="Your word that other tools have made a backup since the rotation.")
    ] = False,
) -> None:
    """Destroy the replaced keys. Backups from before their rotation can then not be restored."""
    with closing(target.deployment.ledger()) as opened:
        with out.progress("Retiring"):
            keys = rotation.retire(opened, kind, backed_up=backed_up)
        out.document({"kind": kind, "retired": keys})
        for key in keys:
            out.line(f"Retired {key}")
        out.note(
            f"Delete every older copy of {kind.file}." if keys else "There is no replaced key to retire."
        )
