"""Reading the files, keys and anchors that a command's arguments name."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

from ..governance import InvalidInputError
from ..governance.anchors.publish import MAX_BYTES, Anchor, anchors_at, note_in
from ..governance.anchors.timestamps import Authority
from ..ledger import NotGenuineError
from ..ledger.tlog.note import VerifierKey


def read_start(name: str, limit: int) -> bytes:
    """Read a file, or standard input for `-`, up to one byte past the limit."""
    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise InvalidInputError(f"{name} cannot be read: {error.strerror}") from None


def checked_keys(keys: Iterable[str] | None) -> list[str]:
    """Return the verifier keys, normalised. A mistyped key is bad input, not a failed verification."""
    try:
        return [str(VerifierKey.parse(key)) for key in keys or ()]
    except NotGenuineError as error:
        raise InvalidInputError(f"--key: {error}") from None


def named_anchors(names: Iterable[str] | None, tsa_cert: str | None = None) -> list[Anchor]:
    """Read the anchors that `--anchor` names. With a certificate, one or more time stamps must all verify."""
    authority, found = None if tsa_cert is None else Authority(tsa_cert), list[Anchor]()
    for name in names or ():
        if not name:
            raise InvalidInputError("--anchor is empty")
        if name == "-":
            found.append(Anchor(name, note_in(name, read_start(name, MAX_BYTES))))
        else:
            found += anchors_at(Path(name), authority)
    if authority and not any(anchor.stamped_at for anchor in found):
        raise InvalidInputError("--tsa-cert has nothing to check: no --anchor has a time stamp beside it")
    return list({anchor.file: anchor for anchor in found}.values())


def about_stamps(anchors: Sequence[Anchor]) -> Iterator[str]:
    """Yield lines that describe the anchors' time stamps, if any anchor has one."""
    if not any(anchor.has_stamp for anchor in anchors):
        return
    if checked := [anchor for anchor in anchors if anchor.stamped_at]:
        last = max(checked, key=lambda anchor: anchor.size)
        yield (
            f"Time stamps checked: {len(checked):,}. The latest stamped anchor, of {last.size:,} entries, "
            f"existed by {last.stamped_at:%Y-%m-%d %H:%M:%S} UTC."
        )
    if unchecked := [anchor for anchor in anchors if anchor.has_stamp and not anchor.stamped_at]:
        yield f"Time stamps NOT checked: {len(unchecked):,}. To check them, pass --tsa-cert."
    if bare := [anchor.file for anchor in anchors if not anchor.has_stamp]:
        files = ", ".join(bare[:5]) + (", ..." if bare[5:] else "")
        yield f"Anchors with no time stamp: {len(bare):,} ({files})."
