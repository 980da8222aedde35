"""Anchors: checkpoints kept outside the ledger, each perhaps with a time stamp beside it.

A file is named after its content, so an idle ledger neither grows nor adds files. No file is ever replaced.
Reading never skips a file that might be a checkpoint.

A file's name also gives its era: the time of the latest restore before it. A restore can excuse only the
anchors of earlier eras, so a rollback after the restore is still caught.
"""

import os
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from pathlib import Path

from ...ledger import Ledger, NotGenuineError, QuietusError
from ...ledger.files import sync_folder
from ...ledger.tlog.checkpoint import DECIMAL, Checkpoint
from ...ledger.tlog.tree import is_consistent
from ..attention.runs import note_anchor
from ..config.model import AnchorSettings
from ..errors import InvalidInputError
from ..recovery.lost_anchors import ANCHORS_LOST, Restore, Restores, name_of
from .timestamps import Authority

MAX_BYTES = 100_000
_STAMP = ".tsr"
_PUBLISHED = "[0-9]" * 15 + "-*.checkpoint"
_ERA = re.compile(r"-after-restore-([0-9TZ]+)\.checkpoint$")
_SIZE = re.compile(rf"[^\n]+\n({DECIMAL})\n")


class AnchorConflictError(QuietusError):
    code = "anchor_conflict"


@dataclass(frozen=True)
class Anchor:
    file: str
    note: str
    has_stamp: bool = False
    stamped_at: datetime | None = None
    """The time stamp's time, only if the time stamp was checked."""

    @property
    def size(self) -> int:
        """The number of entries that the note claims. Verifying the ledger or a bundle checks the claim."""
        return int(match[1]) if (match := _SIZE.match(self.note)) else 0

    @property
    def time_stamp(self) -> str:
        return "checked" if self.stamped_at else "not_checked" if self.has_stamp else "none"

    def to_dict(self) -> dict[str, object]:
        at = self.stamped_at and f"{self.stamped_at:%Y-%m-%dT%H:%M:%SZ}"
        return {"file": self.file, "entries": self.size, "time_stamp": self.time_stamp, "stamped_at": at}


class Publisher:
    def __init__(self, ledger: Ledger, settings: AnchorSettings) -> None:
        self._ledger, self._folder, self._url = ledger, Path(settings.folder), str(settings.tsa_url)
        self._authority = Authority(settings.tsa_cert) if settings.tsa_cert else None

    def publish(self) -> tuple[Anchor, bool]:
        """Write the latest checkpoint to the folder, and return its anchor and whether anything is new.

        The checkpoint's file stays even if the time-stamp authority then fails.
        """
        try:
            self._folder.mkdir(exist_ok=True)  # Not its parents, which may be a volume that is not mounted.
            published = sorted(self._folder.glob(_PUBLISHED), reverse=True)
            restores = recorded_restores(self._ledger)
            era = max(map(_era_of, restores.all), default="")
            self._require_extends(published, restores, era)
            note = self._ledger.checkpoint()
            size = Checkpoint.open(note, self._ledger.trusted).size
            name = f"{size:015}-{sha256(note.encode()).hexdigest()[:16]}"
            path = self._folder / (f"{name}-after-restore-{era}.checkpoint" if era else f"{name}.checkpoint")
            if new := not path.exists():
                _write(path, note.encode())
            if self._authority and not _stamp_of(path).exists():
                _write(_stamp_of(path), self._authority.stamp(self._url, note.encode()))
                new = True
        except OSError as error:
            raise QuietusError(f"no anchor can be written to {self._folder}: {error.strerror}") from None
        anchor = _read(path, self._authority)
        note_anchor(self._ledger, self._folder)
        return anchor, new

    def _require_extends(self, published: Sequence[Path], restores: Restores, era: str) -> None:
        """Raise unless the ledger extends the folder's anchors, but for those that a later restore dropped.

        Newer anchors would bury the sign of a rollback. The dropped ones are recorded, once, in the log.
        """
        head = Checkpoint.open(self._ledger.checkpoint(), self._ledger.trusted)
        eras: dict[str, list[Path]] = {}
        for path in published:
            eras.setdefault(match[1] if (match := _ERA.search(path.name)) else "", []).append(path)
        lost = []
        for each, paths in eras.items():
            if each < era and era in eras:  # These were looked at before this era's first anchor was written.
                continue
            for path in paths:
                if self._extends(old := self._open(path), head):
                    break
                if not any(_era_of(later) > each and later.size < old.size for later in restores.all):
                    raise AnchorConflictError(
                        f"the ledger does not extend {path}, and no restore since is on record: "
                        "it was rolled back or rewritten. "
                        "Keep this folder as evidence, and run `quietus verify --anchor` on it"
                    )
                lost.append(old)
        if names := sorted(name_of(each) for each in lost if not restores.names(each)):
            facts = [f"{ANCHORS_LOST}/{secrets.token_hex(8)}"]
            self._ledger.commit(lambda each: each.append(ANCHORS_LOST, checkpoints=names, sets=facts))

    def _open(self, path: Path) -> Checkpoint:
        try:
            return Checkpoint.open(_read(path, None).note, self._ledger.trusted)
        except NotGenuineError as error:
            raise AnchorConflictError(f"{path} is no anchor of this ledger: {error}") from None

    def _extends(self, old: Checkpoint, head: Checkpoint) -> bool:
        if not 0 < old.size <= head.size:
            return not old.size
        proof = self._ledger.consistency_proof(old.size, head.size)
        return is_consistent(old.size, head.size, proof, old.root, head.root)


def recorded_restores(ledger: Ledger) -> Restores:
    with ledger.read() as view:
        return Restores([*view.facts_under("restore"), *view.facts_under(ANCHORS_LOST)])


def left_behind(ledger: Ledger, anchors: Sequence[Anchor]) -> dict[Anchor, Restore]:
    """Return the anchors that a publisher has recorded as dropped by a restore, each with that restore."""
    found = {}
    with suppress(QuietusError, LookupError, TypeError, ValueError):  # Verifying reports the damage.
        restores, keys = recorded_restores(ledger), ledger.trusted
        for anchor in anchors if restores.all else ():
            with suppress(NotGenuineError):
                old = Checkpoint.open(anchor.note, keys)
                if restores.names(old) and (restore := restores.reaching_behind(old)):
                    found[anchor] = restore
    return found


def _era_of(restore: Restore) -> str:
    return re.sub("[^0-9TZ]", "", restore.at)


def anchors_at(path: Path, authority: Authority | None = None) -> list[Anchor]:
    """Return the anchors in a file, or under a folder. A time stamp's file stands for its checkpoint."""
    files = _files_in(path) if path.is_dir() else [path]
    if not files:
        raise InvalidInputError(f"{path} holds no checkpoint: `quietus anchor` writes one")
    stamps = {file.with_suffix(""): file for file in files if file.suffix.lower() == _STAMP}
    for checkpoint, stamp in stamps.items():
        if not checkpoint.is_file():
            raise NotGenuineError(f"{stamp} is the time stamp of a checkpoint that is missing")
    checkpoints = sorted({*files, *stamps} - {*stamps.values()})
    return [_read(file, authority, stamps.get(file)) for file in checkpoints]


def note_in(name: str, data: bytes) -> str:
    """Return the checkpoint in a file's bytes, undoing the padding and line endings of mail and shells."""
    if len(data) > MAX_BYTES:
        raise InvalidInputError(f"{name} is too large to be a checkpoint")
    try:
        note = "".join(f"{line.rstrip()}\n" for line in data.decode("utf-8-sig").strip().splitlines())
    except UnicodeDecodeError:
        raise InvalidInputError(f"{name} is not UTF-8 text: save it as UTF-8") from None
    if not _SIZE.match(note):
        raise InvalidInputError(f"{name} is not a checkpoint, as `quietus checkpoint` prints one")
    return note


def _files_in(folder: Path) -> list[Path]:
    try:
        paths = [path for path in folder.iterdir() if not path.name.startswith((".", "lost+found"))]
    except OSError as error:
        raise InvalidInputError(f"{folder} cannot be read: {error.strerror}") from None
    return [file for path in paths for file in (_files_in(path) if path.is_dir() else [path])]


def _read(path: Path, authority: Authority | None, stamp: Path | None = None) -> Anchor:
    note, stamp = note_in(str(path), _start_of(path)), stamp or _stamp_of(path)
    if not (authority and stamp.exists()):
        return Anchor(str(path), note, stamp.exists())
    try:
        return Anchor(str(path), note, True, authority.check(_start_of(stamp), note.encode()))
    except NotGenuineError as error:
        raise NotGenuineError(f"{stamp}: {error}") from None


def _stamp_of(checkpoint: Path) -> Path:
    return checkpoint.with_name(checkpoint.name + _STAMP)


def _start_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInputError(f"{path} cannot be read: {error.strerror}") from None


def _write(path: Path, data: bytes) -> None:
    """Write a file atomically, even beside other publishers. Others may read it, since it holds no secret."""
    draft = path.with_name(f".{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)
