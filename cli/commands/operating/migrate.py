"""`migrate`: from a folder to PostgreSQL."""

from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from ....governance import InvalidInputError
from ....ledger import Ledger, LedgerUnavailableError
from ....ledger.keys.keyring import KeyKind
from ....ledger.location import PostgresUrl
from ....ledger.tlog.note import to_base64
from ...command import Target, command
from ...output import Output

commands = Typer()


@command(commands)
def migrate(
    out: Output,
    target: Target,
    to: Annotated[str, Option("--to", metavar="URL", help="A postgresql:// URL that has no ledger yet.")],
) -> None:
    """Move the ledger to PostgreSQL, and close its folder to writers."""
    try:
        database = PostgresUrl.parse(to.strip())
    except LedgerUnavailableError as error:
        raise InvalidInputError(f"--to must be a postgresql:// URL: {error}") from None
    if not (find_spec("psycopg") and find_spec("psycopg_pool")):
        raise InvalidInputError("this needs more packages: install Quietus with its `postgres` extra")
    from ....ledger.admin.migration import migrate as move

    deployment = target.deployment
    with closing(deployment.ledger()) as source:
        with out.progress("Migrating"):
            done = move(source, database)
        with source.read() as view:
            journal = source.journal.path(view)
    root, keys = to_base64(done.root), _keys(source, database)
    out.document(
        {
            "ledger": str(database),
            "entries": done.entries,
            "root": root,
            "already": done.already,
            "keys": keys,
            "journal": journal and str(journal),
        }
    )
    out.line(f"{'An earlier run moved' if done.already else 'Moved'} {done.entries:,} entries to {database}.")
    out.line(f"Root hash: {root}")
    out.note(f"Name that URL as the ledger everywhere, and restart. {source.location} takes no more writes.")
    how = (
        "keys=DIR in the URL"
        if database.keys
        else f"`keys` under [tenants.{deployment.tenant}], or keys=DIR in the URL"
        if deployment.tenant
        else "QUIETUS_SIGNING_KEY_FILE and QUIETUS_ROOT_KEY_FILE, or keys=DIR in the URL"
    )
    out.note(f"The database holds neither key. Give every host {' and '.join(keys.values())}, by {how}.")
    if journal:
        out.note(f"Every host must reach the journal, {journal}.")
    out.note(
        "The folder still holds subjects' keys, which later erasures do not reach. To end them, rotate "
        "and retire the root key, and delete its older copies."
    )


def _keys(source: Ledger, database: PostgresUrl) -> dict[str, str]:
    folder: Path | None = database.keys
    return {k.value: str(folder / k.file) if folder else source.key_set.rings[k].label for k in KeyKind}
