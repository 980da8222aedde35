"""C2SP checkpoints (c2sp.org/tlog-checkpoint): a log's name, size and root hash in a signed note."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import NotGenuineError
from .note import Signer, VerifierKey, from_base64, open_note, to_base64
from .tree import HASH_SIZE

DECIMAL = "0|[1-9][0-9]{0,18}"
_BODY = re.compile(rf"([^\n]+)\n({DECIMAL})\n([^\n]+)\n(?:[^\n]+\n)*")


@dataclass(frozen=True)
class Checkpoint:
    origin: str
    size: int
    root: bytes

    def sign(self, signer: Signer) -> str:
        return signer.sign(f"{self.origin}\n{self.size}\n{to_base64(self.root)}\n")

    @classmethod
    def open(cls, note: str, trusted: Sequence[VerifierKey]) -> "Checkpoint":
        """Verify and parse a signed checkpoint. A key vouches only for the log that it is named after."""
        text, signers = open_note(note, trusted)
        match = _BODY.fullmatch(text)
        if not match or len(root := from_base64(match[3])) != HASH_SIZE:
            raise NotGenuineError("the signed note is not a checkpoint")
        if all(key.name != match[1] for key in signers):
            raise NotGenuineError("the checkpoint names another log than its key does")
        return cls(match[1], int(match[2]), root)
