"""Copying a ledger's folder while it is in use, and putting a copy back.

A backup holds neither key, so retiring the root key ends the subject keys in it. Its manifest is
written last: a folder without one is no backup. Putting one back deletes nothing.
"""

import hashlib
import json
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from ..backends.sqlite.database import SqliteDatabase
from ..backends.sqlite.folder import LOG, SLOTS
from ..backends.sqlite.slot_file import SlotFile
from ..errors import LedgerUnavailableError, NotGenuineError, QuietusError
from ..files import replace_file, sync_folder
from ..keys.crypto import RootKey
from ..keys.keyring import KeyKind, Keyring, supplied_keyrings
from ..ledger import Ledger
from ..options import LedgerOptions
from ..schema import SEAL_FACTS
from ..tlog.entry import Entry, timestamp
from ..tlog.note import Signer
from ..transaction import BODY, View
from ..vault.slots import KeySlots
from ..vault.vault import Vault
from ..verify.faults import Verification
from ..verify.verification import verify_log
from .rotation import record_backup

MANIFEST = "manifest.json"
_FORMAT = "quietus-backup-v1"
_MAX_MANIFEST_BYTES = 100_000


def back_up(ledger: Ledger, out: Path) -> dict[str, Any]:
    """Copy the ledger into the empty folder `out`, verify the copy, and return its manifest."""
    if not isinstance(folder := ledger.location, Path):
        raise QuietusError("this ledger is in a database: back it up with that database's own tools")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise FileExistsError(f"{out} is not an empty folder: name a new one")
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    ledger.flush()
    try:
        _copy_in_use(folder, out)
        manifest, is_rewrapped = _checked(ledger, out)
    except BaseException:
        for name in (LOG, f"{LOG}-wal", f"{LOG}-shm", SLOTS):
            (out / name).unlink(missing_ok=True)
        raise
    manifest["sha256"] = {name: _digest(out / name) for name in (LOG, SLOTS)}
    replace_file(out / MANIFEST, json.dumps(manifest, indent=2).encode())
    with ledger.read() as view:
        has_seals = bool(view.facts_under(SEAL_FACTS))
    if has_seals and is_rewrapped:
        ledger.commit(lambda transaction: record_backup(transaction, manifest["keys"]["root"]))
    return manifest


def require_intact(result: Verification, what: str) -> None:
    if not result.ok:
        raise NotGenuineError(
            f"{what} fails verification ({result.faults[0].kind}: {result.faults[0].detail})"
        )


@contextmanager
def staged(backup: Path, target: Path, keys: Path | None, options: LedgerOptions) -> Iterator[Path]:
    """Yield a temporary folder, inside the target, that holds a ledger made from the backup."""
    manifest = _manifest(backup)
    key_files = _key_files(manifest, keys or target, supplied_keyrings(options.keys))
    target.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".restoring-", dir=target) as name:
        stage = Path(name)
        for file in (LOG, SLOTS):
            _copy(backup / file, stage / file)
            if _digest(stage / file) != manifest["sha256"].get(file):
                raise NotGenuineError(f"{backup / file} has changed since the backup was made")
        for source in key_files:
            _copy(source, stage / source.name)
        yield stage


def install(stage: Path, target: Path) -> Path | None:
    """Move a staged ledger into the target, and return the folder that now holds the replaced files.

    The old log is moved first and the new log last, so a mixture of old and new files never opens.
    """
    keys = [kind.file for kind in KeyKind if (stage / kind.file).exists()]
    keys = [k for k in keys if not (target / k).exists() or _digest(target / k) != _digest(stage / k)]
    (target / "running").mkdir(mode=0o700, exist_ok=True)
    aside = None
    if old := [n for n in (LOG, f"{LOG}-wal", f"{LOG}-shm", SLOTS, *keys) if (target / n).exists()]:
        aside = Path(tempfile.mkdtemp(prefix=f"replaced-{timestamp()[:10]}-", dir=target))
        for name in old:
            (target / name).rename(aside / name)
        sync_folder(aside)
        sync_folder(target)
    for name in (*keys, SLOTS, LOG):
        (stage / name).rename(target / name)
        sync_folder(target)
    return aside


def last_checkpoint(folder: Path) -> str | None:
    """Return the unverified latest checkpoint of a ledger that may be too damaged to open."""
    try:
        with closing(_connect(folder / LOG)) as connection:
            return str(connection.execute("SELECT checkpoint FROM head").fetchone()[0])
    except (sqlite3.Error, TypeError):
        return None


def entries_behind(folder: Path, prefix: str) -> list[Entry] | None:
    """Return a ledger's unverified entries behind the facts `prefix/...`, or None if it cannot be read."""
    names = "SELECT idx FROM standing WHERE name >= ? AND name < ?"
    try:
        with closing(_connect(folder / LOG)) as connection:
            query = f"SELECT idx, {BODY} FROM entries WHERE idx IN ({names})"
            return [Entry.parse(*row) for row in connection.execute(query, (f"{prefix}/", f"{prefix}0"))]
    except (sqlite3.Error, QuietusError):
        return None


def _copy_in_use(folder: Path, out: Path) -> None:
    """Copy the log and the subject keys as one snapshot. Writers wait only while the keys are copied."""
    (out / LOG).touch(mode=0o600)
    try:
        with closing(_connect(folder / LOG)) as source, closing(_connect(out / LOG)) as copy:
            with closing(_connect(folder / LOG)) as lock:
                lock.execute("BEGIN IMMEDIATE")
                source.execute("BEGIN")
                source.execute("SELECT * FROM head").fetchall()
                _copy(folder / SLOTS, out / SLOTS)
            source.backup(copy)
    except sqlite3.Error as error:
        raise LedgerUnavailableError(f"the ledger at {folder} cannot be copied: {error}") from error


def _checked(ledger: Ledger, out: Path) -> tuple[dict[str, Any], bool]:
    """Verify the copy. Return its manifest, and whether it needs no root key but the one that this names."""
    database, slot_storage = SqliteDatabase(out.resolve() / LOG), SlotFile(out / SLOTS)

    @contextmanager
    def read() -> Iterator[View]:
        with database.transaction(write=False) as sql:
            yield View(
                sql, Vault(sql, KeySlots(sql, slot_storage, ledger.key_set, ledger.lookup), ledger.lookup)
            )

    ledger.key_set.reload()
    with closing(database):
        require_intact(verify_log(read, ledger.key_set.public, [], None), "the copy of the ledger")
        with read() as view:
            return {
                "format": _FORMAT,
                "made": timestamp(),
                "entries": view.size(),
                "checkpoint": view.checkpoint(),
                "journal": ledger.journal.path(view) is not None,
                "keys": {
                    "signing": str(ledger.signer(view).key),
                    "root": view.vault.slots.root_in_use().id.hex(),
                },
            }, view.vault.slots.are_all_rewrapped()


def _manifest(backup: Path) -> dict[str, Any]:
    try:
        with (backup / MANIFEST).open("rb") as file:
            manifest = json.loads(file.read(_MAX_MANIFEST_BYTES))
    except (OSError, ValueError, RecursionError):
        manifest = None
    match manifest:
        case {"format": str(version), "sha256": dict(), "keys": {"signing": str(), "root": str()}}:
            if version == _FORMAT:
                return dict(manifest)
    raise QuietusError(f"{backup} is no finished backup, or is from a newer Quietus: see its {MANIFEST}")


def _key_files(manifest: dict[str, Any], folder: Path, supplied: Mapping[KeyKind, Keyring]) -> list[Path]:
    """Check that the keys fit the backup, and return the files of the keys that are not supplied."""
    for kind in KeyKind:
        if kind not in supplied and not (folder / kind.file).exists():
            raise QuietusError(
                f"a backup holds no keys, and {folder} has no {kind.file}: "
                f"pass --keys DIR, or set {kind.variable}_FILE"
            )
        ring = supplied.get(kind) or Keyring(kind, folder / kind.file, supplied=False)
        signing = kind is KeyKind.SIGNING
        held = [str(Signer(ring.origin, s).key) if signing else RootKey(s).id.hex() for s in ring.secrets]
        if not manifest["keys"]["signing"].startswith(f"{ring.origin}+"):
            raise QuietusError(f"{ring.label} belongs to another ledger than this backup")
        if manifest["keys"][kind] not in held:
            raise QuietusError(
                f"{ring.label} lacks this backup's {kind} key. If that was retired since, the backup cannot "
                "be restored: use a later one. If the file is older than the backup, use its latest copy"
            )
    return [folder / kind.file for kind in KeyKind if kind not in supplied]


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.resolve().as_uri()}?mode=rw", uri=True, timeout=30, isolation_level=None)


def _copy(source: Path, copy: Path) -> None:
    copy.touch(mode=0o600)
    with source.open("rb") as reading, copy.open("wb") as writing:
        shutil.copyfileobj(reading, writing)
        writing.flush()
        os.fsync(writing.fileno())


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
