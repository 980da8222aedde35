"""`backup` and `restore`."""

from contextlib import closing, suppress
from dataclasses import asdict
from dataclasses import replace as replace_fields
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from ....governance import InvalidInputError
from ....governance.recovery.lost_keys import in_words
from ....governance.recovery.replay import WITHOUT_JOURNAL, keep_journal, replay
from ....governance.recovery.restore import restore as restore_folder
from ....ledger import Ledger, QuietusError
from ....ledger.admin.backup import back_up, require_intact
from ....ledger.location import resolve
from ...command import Target, command
from ...output import Output

commands = Typer()


@command(commands)
def backup(
    out: Output,
    target: Target,
    folder: Annotated[Path, Option("--out", metavar="DIR", help="A new or empty folder.")],
    new_journal: Annotated[bool, Option("--new-journal", help="Replace a lost journal.")] = False,
) -> None:
    """Copy the ledger, without its two keys, and verify the copy. Writers go on."""
    deployment = target.deployment
    with closing(deployment.ledger()) as opened:
        if new_journal:
            if not deployment.journal:
                raise InvalidInputError("name the new journal: set `journal` in quietus.toml")
            keep_journal(opened, deployment.journal, anew=True)
        with out.progress("Backing up"):
            manifest = back_up(opened, folder)
        out.document(manifest)
        out.line(f"Backed up {manifest['entries']:,} entries to {folder}, and verified the copy.")
        out.note("The backup holds neither signing.key nor root.key. Keep those apart from it.")
        if not manifest["journal"]:
            out.note(f"There is no journal, so after a restore {WITHOUT_JOURNAL}.")
            out.note("Set `journal` in quietus.toml, and back up again.")


@command(commands)
def restore(
    out: Output,
    target: Target,
    folder: Annotated[Path | None, Argument(metavar="[BACKUP]", help="From `quietus backup`.")] = None,
    keys: Annotated[Path | None, Option(metavar="DIR", help="Holds signing.key and root.key.")] = None,
    journal: Annotated[Path | None, Option(metavar="FILE", help="Default: the ledger's own.")] = None,
    replace: Annotated[bool, Option("--replace", help="Move aside the ledger that is there.")] = False,
    replay_only: Annotated[
        bool, Option("--replay-only", help="The ledger was restored by other means.")
    ] = False,
    accept_loss: Annotated[bool, Option("--accept-loss", help="Go on without a whole journal.")] = False,
) -> None:
    """Put a backup back, and redo the erasures, holds and revocations that came after it."""
    if replay_only == bool(folder) or (replay_only and (keys or replace)):
        raise InvalidInputError("give a backup's folder, or --replay-only without --keys and --replace")
    deployment, aside = target.deployment, None
    journal = journal or deployment.journal
    with out.progress("Restoring"):
        if not folder:
            with closing(Ledger(deployment.location, create=False, options=deployment.options)) as opened:
                done = replay(opened, journal, accept_loss=accept_loss)
                require_intact(opened.verify(), "the journal is replayed, but the ledger")
        elif isinstance(location := resolve(deployment.location), Path):
            done, aside = restore_folder(
                folder,
                location,
                keys=keys,
                journal=journal,
                replace=replace,
                accept_loss=accept_loss,
                options=deployment.options,
            )
        else:
            raise InvalidInputError("restore a database with its own tools, then use --replay-only")
    if done.dark_subjects is None:
        done = replace_fields(done, dark_subjects=_unreadable_subjects(out, target))
    out.document({**asdict(done), "moved_aside": aside and str(aside)})
    out.line(f"Restored, as entry {done.entry} records. Journal records replayed: {done.replayed:,}.")
    if done.journal != "whole":
        out.note("The journal was not whole. Repeat the erasures, holds and revocations since the backup.")
    if done.dark_subjects != 0:
        out.line(f"{in_words(done.dark_subjects)}.")
    if aside:
        out.note(
            f"The replaced files are in {aside}. Delete them when you are sure: they hold subjects' keys."
        )
    out.note("Restart every process on this ledger, then back up and take a new anchor.")


def _unreadable_subjects(out: Output, target: Target) -> int | None:
    """Ask the configured stores, since the ledger that was replaced could not say."""
    with suppress(QuietusError), target.with_stores() as governor, out.progress("Reading the sealed rows"):
        reports = governor.seal(dry_run=True)
        return None if any(each.problem for each in reports) else sum(e.unreadable_subjects for e in reports)
    return None
