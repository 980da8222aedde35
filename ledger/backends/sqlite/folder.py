"""A ledger's folder: its four files, made together and never made again.

A folder that has some of the files has lost the others. Making those anew would silently drop
every fence or orphan every receipt, so it is refused.

The environment may supply either key. It is then never written to the folder.
"""

import fcntl
import logging
import os
import sqlite3
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from ...errors import LedgerUnavailableError
from ...files import replace_file, sync_folder
from ...keys.key_set import KeySet
from ...keys.keyring import KeyKind, Keyring, complete_keyrings, supplied_keyrings
from ..protocol import Storage
from .database import SqliteDatabase
from .process_locks import ProcessLocks
from .slot_file import HEADER, SlotFile

LOG, SLOTS = "ledger.db", "subjects.keys"
_FILES = (LOG, *(kind.file for kind in KeyKind), SLOTS)
_UNFINISHED = "unfinished"

logger = logging.getLogger("quietus")


def open_folder(folder: Path, keys: Mapping[str, str], *, create: bool) -> Storage:
    supplied = supplied_keyrings(keys)
    try:
        if create:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        elif not folder.is_dir():
            raise _no_ledger(folder)
        lock = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            _ensure_whole(folder, create, supplied)
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # Closing is not enough if another thread has forked.
            os.close(lock)
        rings = {k: supplied.get(k) or Keyring(k, folder / k.file, supplied=False) for k in KeyKind}
        key_set, database, slots = KeySet(rings), SqliteDatabase(folder / LOG), SlotFile(folder / SLOTS)
        return Storage(
            database,
            key_set,
            lambda _: slots,
            ProcessLocks(folder / "running"),
            lambda: database.is_in_place() and slots.is_in_place(),
            partial(_knock, database),
        )
    except (OSError, sqlite3.Error) as error:
        raise LedgerUnavailableError(f"the ledger at {folder} cannot be opened: {error}") from error


def _knock(database: SqliteDatabase) -> None:
    with database.transaction(write=True):
        pass


def _no_ledger(folder: Path) -> LedgerUnavailableError:
    return LedgerUnavailableError(f"there is no ledger at {folder}: check the path, or run `quietus init`")


def _ensure_whole(folder: Path, create: bool, supplied: Mapping[KeyKind, Keyring]) -> None:
    absent = [name for name in _FILES if not (folder / name).exists()]
    missing = [name for name in absent if name not in (kind.file for kind in supplied)]
    never_used = not (folder / "running").exists()
    blank = len(absent) == len(_FILES) and not (folder / f"{LOG}-wal").exists()
    if never_used and (blank or (folder / _UNFINISHED).exists()):
        if not create:
            raise _no_ledger(folder)
        _make(folder, supplied)
    elif missing:
        elsewhere = " and ".join(f"{kind.variable}_FILE" for kind in KeyKind if kind.file in missing)
        raise LedgerUnavailableError(
            f"the ledger at {folder} has lost {', '.join(missing)}: restore it from a backup, "
            "or move the folder aside to start a new ledger without its fences"
            + (f". If its keys are kept elsewhere, set {elsewhere}" if elsewhere else "")
        )


def _make(folder: Path, supplied: Mapping[KeyKind, Keyring]) -> None:
    """Make the ledger's files. A marker stays until all are durable, so a crash is not taken for a loss."""
    replace_file(folder / _UNFINISHED, b"")
    key_set = KeySet(complete_keyrings(folder, supplied))
    replace_file(folder / SLOTS, HEADER)
    for suffix in ("", "-journal", "-wal", "-shm"):
        (folder / f"{LOG}{suffix}").unlink(missing_ok=True)
    SqliteDatabase.create(folder / LOG, *key_set.initial_state())
    sync_folder(folder)
    (folder / _UNFINISHED).unlink()
    sync_folder(folder)
    held = "fences" if len(supplied) == len(KeyKind) else "keys and fences"
    logger.warning("Quietus made a new ledger at %s. Back it up: it holds your %s.", folder, held)
