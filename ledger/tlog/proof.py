"""C2SP tlog-proofs (c2sp.org/tlog-proof) whose `extra` line is the log entry itself."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import NotGenuineError
from .checkpoint import DECIMAL, Checkpoint
from .entry import Entry
from .note import VerifierKey, from_base64, to_base64
from .tree import is_included, leaf_hash

_HEADER = "c2sp.org/tlog-proof@v1"
_PROOF = re.compile(
    rf"{re.escape(_HEADER)}\nextra (\S+)\nindex ({DECIMAL})\n((?:\S{{43}}=\n){{0,64}})\n(.+)", re.DOTALL
)


@dataclass(frozen=True)
class Proof:
    body: bytes
    index: int
    path: tuple[bytes, ...]
    checkpoint: str

    @classmethod
    def parse(cls, text: str) -> "Proof":
        match = _PROOF.fullmatch(text)
        if not match:
            raise NotGenuineError("the proof is malformed or cut short")
        return cls(from_base64(match[1]), int(match[2]), tuple(map(from_base64, match[3].split())), match[4])

    def verify(self, trusted: Sequence[VerifierKey]) -> Entry:
        """Return the entry, after checking that a trusted key signed a tree that holds it."""
        checkpoint = Checkpoint.open(self.checkpoint, trusted)
        if not is_included(leaf_hash(self.body), self.index, checkpoint.size, self.path, checkpoint.root):
            raise NotGenuineError("the entry is not the one that the ledger signed")
        return self.entry()

    def entry(self) -> Entry:
        """Return the entry without verifying it."""
        return Entry.parse(self.index, self.body)

    def __str__(self) -> str:
        path = "".join(f"{to_base64(node)}\n" for node in self.path)
        return f"{_HEADER}\nextra {to_base64(self.body)}\nindex {self.index}\n{path}\n{self.checkpoint}"
