"""Restoring a ledger's folder. The copy is verified and has caught up before anyone can open it."""

from contextlib import closing
from pathlib import Path

from ...ledger import Ledger, QuietusError
from ...ledger.admin.backup import install, last_checkpoint, require_intact, staged
from ...ledger.backends.sqlite.folder import LOG
from ...ledger.options import LedgerOptions
from .lost_keys import live_keys_in
from .replay import Restored, replay


def restore(
    backup: Path,
    target: Path,
    *,
    keys: Path | None = None,
    journal: Path | None = None,
    replace: bool = False,
    accept_loss: bool = False,
    options: LedgerOptions | None = None,
) -> tuple[Restored, Path | None]:
    """Restore a backup into `target`. Return the result, and the folder that holds any replaced files."""
    if target.resolve() == backup.resolve():
        raise QuietusError("a backup is not restored onto itself: name the ledger's folder with --ledger")
    if (target / LOG).exists() and not replace:
        raise QuietusError(
            f"{target} holds a ledger: pass --replace to move it aside, or name another folder"
        )
    options = options or LedgerOptions.from_environment()
    with staged(backup, target, keys, options) as stage:
        with closing(Ledger(stage, create=False, options=options)) as ledger:
            require_intact(ledger.verify(), "the backup")
            seen, keys_there = list(filter(None, [last_checkpoint(target)])), live_keys_in(target)
            restored = replay(ledger, journal, accept_loss=accept_loss, seen=seen, live_keys=keys_there)
        return restored, install(stage, target)
