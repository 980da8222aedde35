"""Making a bundle.

The bundle is built in a temporary folder and renamed into place, so it appears complete or not at all. If
the checkpoint does not sign the leaves, no bundle is made. Any other fault of the ledger is signed into
the bundle.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from hashlib import sha256
from pathlib import Path

from ...ledger import Ledger, NotGenuineError
from ...ledger.files import sync_folder
from ...ledger.tlog.entry import timestamp
from ...ledger.transaction import damaged
from ...ledger.verify.faults import Fault
from ..errors import InvalidInputError
from ..reads.tap import flush_reads
from .manifest import (
    CHECKPOINT,
    DATA,
    LATEST_VERSION,
    LEAVES,
    MANIFEST,
    PAGE,
    ROTATIONS,
    Evidence,
    Manifest,
    Statement,
)
from .period import Day, Period
from .read_check import check_reads
from .replay import Progress, replayed

_PAGE = 2000


def write_evidence(
    ledger: Ledger | str | os.PathLike[str],
    folder: str | os.PathLike[str],
    *,
    start: Day = None,
    end: Day = None,
    progress: Progress = None,
) -> Evidence:
    """Write a signed bundle into a new or empty folder. `start` and `end` are days in UTC, both included."""
    period, target = Period.read(start, end), _require_empty(Path(folder).expanduser())
    source = ledger if isinstance(ledger, Ledger) else Ledger(ledger, create=False)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=".unfinished-evidence-", dir=target.parent))
    except OSError as error:
        raise InvalidInputError(f"{folder} cannot be made: {error.strerror}") from None
    try:
        evidence = _fill(draft, source, period, progress)
        sync_folder(draft)
        draft.rename(
            _require_empty(target)
        )  # The system, too, refuses to replace a folder that holds anything.
    except NotGenuineError as error:
        raise damaged(str(error)) from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    sync_folder(target.parent)
    return evidence


def _require_empty(folder: Path) -> Path:
    if os.path.lexists(folder):
        if folder.is_symlink() or not folder.is_dir() or any(folder.iterdir()):
            raise InvalidInputError(f"{folder} exists, and a bundle never overwrites: name a new folder")
        if folder.samefile(".") or folder.is_mount():
            raise InvalidInputError(f"{folder} is in use as a folder: name a new one inside it")
    return folder.absolute()


def _fill(draft: Path, ledger: Ledger, period: Period, progress: Progress) -> Evidence:
    flush_reads(ledger)
    ledger.flush()
    with ledger.read() as view:
        note, size, rotations, signer = view.checkpoint(), view.size(), view.rotations(), ledger.signer(view)
    faults = ledger.verify(progress=progress).faults
    digests = {
        LEAVES: _write(draft / LEAVES, _leaves(ledger, size)),
        CHECKPOINT: _write(draft / CHECKPOINT, [note.encode()]),
        ROTATIONS: _write(draft / ROTATIONS, [json.dumps([str(each) for each in rotations]).encode()]),
    }
    reads = check_reads(ledger, draft / LEAVES, period)
    if reads.damage:
        faults += (Fault("read_log", None, f"records of reads that are missing or altered: {reads.damage}"),)
    statement = Statement(timestamp(), period.start, period.end, faults, reads)
    with replayed(draft / LEAVES, note, rotations, [signer.key], statement, (), progress) as derived:
        report, evidence = derived
        digests[DATA] = _write(draft / DATA, report.data())
        digests[PAGE] = _write(draft / PAGE, report.page())
    _write(draft / MANIFEST, [Manifest(statement, digests, LATEST_VERSION).sign(signer).encode()])
    return evidence


def _leaves(ledger: Ledger, size: int) -> Iterator[bytes]:
    start = 0
    while True:
        with ledger.read() as view:
            page = view.bodies(start, size, _PAGE)
        if not page:
            return
        yield b"".join(body + b"\n" for _, body in page)
        start = page[-1][0] + 1


def _write(path: Path, chunks: Iterable[bytes]) -> str:
    digest = sha256()
    with path.open("xb") as file:
        for chunk in chunks:
            digest.update(chunk)
            file.write(chunk)
        file.flush()
        os.fsync(file.fileno())
    return digest.hexdigest()
