"""`init` and `doctor`: making a deployment, and proving that it works."""

import json
import os
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

from ...governance import InvalidInputError
from ...governance.config.deployment import Deployment, config_path
from ...governance.doctor import Checkup
from ...governance.validation import DEFAULT_TIMEOUT
from ...ledger import Ledger
from ...ledger.location import PostgresUrl, resolve
from ..command import Target, command
from ..options import TimeoutOption
from ..output import Output, styled
from ..status import Status
from ..views import show_not_covered, store_heading, verdict_words

commands = Typer()

_TEMPLATE = """\
# A folder, relative to this file, or a postgresql:// URL, whose password goes in PGPASSWORD.
# Your application must use the same one.
ledger = {ledger}

# For how many days after an erasure `quietus recheck` keeps looking for the person.
# watch_days = 90

# Keep what was written, sealed until its subject is erased.
# keep_content = false

# One table for each store. Secrets never stand in this file.
# [stores.local]
# kind = "python"
# factory = "myapp.memory:build"  # returns any client that wrap() takes
# backup_retention_days = 30      # receipts then say when its backups expire
"""


@command(commands)
def init(
    out: Output,
    target: Target,
    grant: Annotated[
        str | None,
        Option(metavar="ROLE", help="On PostgreSQL: let this role append to the log, and no more."),
    ] = None,
) -> None:
    """Make a ledger and a quietus.toml, and print the key."""
    path = config_path(target.config)
    kept = os.path.lexists(path)
    deployment = Deployment(target.config, target.ledger, tenant=target.tenant, may_be_new=True)
    if not deployment.folder.is_dir():
        raise InvalidInputError(f"{path} cannot be written: its folder does not exist")
    if not kept:
        deployment.location = deployment.location or str(deployment.folder / "ledger")
    if grant and not isinstance(resolve(deployment.location), PostgresUrl):
        raise InvalidInputError("--grant is for a ledger on PostgreSQL")
    with closing(deployment.ledger(create=True)) as made:
        key = made.verifier_key
        if grant and isinstance(made.location, PostgresUrl):
            from ...ledger.backends.postgres.opening import grant_use

            grant_use(made.location, grant)
        if not kept:
            _write_config(path, deployment.folder, made)
    out.note(
        f"Kept {path} as it is. The ledger is at {made.location}."
        if kept
        else f"Wrote {path}. Name your stores in it, then run `quietus doctor`."
    )
    out.note("Give this key to whoever checks receipts:")
    out.document({"ledger": str(made.location), "config": str(path.resolve()), "key": key})
    out.line(key)


@command(commands)
def doctor(out: Output, target: Target, timeout: TimeoutOption = DEFAULT_TIMEOUT) -> None:
    """Write, erase and read back a probe in each store."""
    with target.with_stores() as governor:
        with out.progress("Probing the stores"):
            checkups = governor.doctor(timeout=timeout)
        well = not any(checkup.problem for checkup in checkups)
        out.status = Status.OK if well else Status.REFUSED
        out.document({"ok": well, "stores": [_as_document(checkup) for checkup in checkups]})
        for checkup in checkups:
            _show_checkup(out, checkup)


def _write_config(path: Path, folder: Path, ledger: Ledger) -> None:
    location = ledger.location
    if isinstance(location, Path) and location.is_relative_to(folder):
        location = location.relative_to(folder)
    text = _TEMPLATE.format(ledger=json.dumps(str(location), ensure_ascii=False)).encode()
    with path.open("xb") as file:
        file.write(text)


def _as_document(checkup: Checkup) -> dict[str, Any]:
    receipt = checkup.receipt and checkup.receipt.to_dict()
    warning = {"warning": checkup.warning} if checkup.warning else {}
    return {"name": checkup.store, "problem": checkup.problem, "receipt": receipt} | warning


def _show_checkup(out: Output, checkup: Checkup) -> None:
    well = styled("the probe was written, seen, erased and read back", "green")
    out.line(
        styled(f"{checkup.store}: ", "bold"), styled(checkup.problem, "red") if checkup.problem else well
    )
    if checkup.warning:
        out.line(styled(f"! {checkup.warning}", "yellow"))
    if checkup.receipt:
        for store in checkup.receipt.stores:
            store_heading(out, store)
            out.table(
                ["copy class", "probe seen", "after the erasure"],
                [(c.name, _seen(c.found_before), verdict_words(c.verdict)) for c in store.copies],
            )
        show_not_covered(out, checkup.receipt)
    out.line()


def _seen(found: int | None) -> str:
    return "not read" if found is None else "yes" if found else "no"
