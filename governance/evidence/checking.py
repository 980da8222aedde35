"""Checking a bundle with a public key alone.

The signature shows that nobody else has changed a file. Deriving the report again shows that the
key's holder has left nothing out of it.
"""

import json
import os
from collections.abc import Iterable
from hashlib import file_digest, sha256
from pathlib import Path

from ...ledger import NotGenuineError
from ...ledger.tlog.chain import latest_keys
from ...ledger.tlog.note import VerifierKey
from ...ledger.tlog.proof import Proof
from ..errors import InvalidInputError
from .manifest import CHECKPOINT, DATA, FILES, LEAVES, MANIFEST, PAGE, ROTATIONS, Evidence, Manifest
from .replay import Progress, replayed

MAX_TEXT_BYTES = 4_000_000


def verify_evidence(
    folder: str | os.PathLike[str],
    keys: str | Iterable[str],
    anchors: str | Iterable[str] = (),
    *,
    progress: Progress = None,
) -> Evidence:
    """Verify a bundle and return its summary.

    Raise `NotGenuineError` unless the bundle is complete and signed, and its report matches its leaves.
    """
    bundle, trusted = Path(folder).expanduser(), [VerifierKey.parse(key) for key in _as_list(keys)]
    if not trusted:
        raise InvalidInputError("a bundle is checked against a key: give the one that `quietus key` prints")
    _require_exact_files(bundle)
    rotations = _rotations(bundle)
    manifest = Manifest.open(_text(bundle / MANIFEST), latest_keys(rotations, trusted))
    for name in FILES:
        with (bundle / name).open("rb") as file:
            if file_digest(file, "sha256").hexdigest() != manifest.digests[name]:
                raise NotGenuineError(f"{name} was changed after signing, if only in its line endings")
    note, notes = _text(bundle / CHECKPOINT), _as_list(anchors)
    stated, version = manifest.statement, manifest.version
    with replayed(bundle / LEAVES, note, rotations, trusted, stated, notes, progress, version) as derived:
        report, evidence = derived
        for name, chunks in (DATA, report.data()), (PAGE, report.page()):
            digest = sha256()
            for chunk in chunks:
                digest.update(chunk)
            if digest.hexdigest() != manifest.digests[name]:
                raise NotGenuineError(f"{name} is signed, but is not what the log's entries say")
    return evidence


def _as_list(texts: str | Iterable[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


def _require_exact_files(bundle: Path) -> None:
    missing = {MANIFEST, *FILES}
    try:
        listing = os.scandir(bundle)
    except OSError as error:
        raise InvalidInputError(f"{bundle} cannot be read as a bundle's folder: {error.strerror}") from None
    with listing:
        for item in listing:
            if item.name not in missing:
                raise NotGenuineError(f"{item.name!r} is no part of a bundle: it was added")
            if not item.is_file(follow_symlinks=False):
                raise NotGenuineError(f"{item.name} was replaced by a link, or by something that is no file")
            missing.remove(item.name)
    if missing:
        raise NotGenuineError(f"the bundle lacks {', '.join(sorted(missing))}")


def _text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise NotGenuineError(f"{path.name} is too large")
    if b"\r\n" in data or data.startswith(b"\xef\xbb\xbf"):
        raise NotGenuineError(f"{path.name} was saved with other line endings or a BOM: get an exact copy")
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise NotGenuineError(f"{path.name} is not UTF-8 text") from None


def _rotations(bundle: Path) -> list[Proof]:
    try:
        return [Proof.parse(each) for each in json.loads(_text(bundle / ROTATIONS))]
    except (ValueError, TypeError, RecursionError):
        raise NotGenuineError(f"{ROTATIONS} is malformed") from None
