"""The RFC 6962 SHA-256 Merkle tree. Hashes in, hashes out: no I/O.

A node is named by its level and its position on that level; level 0 holds the leaves. Only complete
subtrees are ever stored, because their hashes never change.
"""

from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256

HASH_SIZE = 32
EMPTY_ROOT = sha256(b"").digest()

NodeReader = Callable[[int, int], bytes]


def leaf_hash(entry: bytes) -> bytes:
    return sha256(b"\x00" + entry).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


class Frontier:
    """The right edge of a tree: all that is needed to append to it and to know its root."""

    def __init__(self, size: int = 0, peaks: Sequence[bytes] = ()) -> None:
        self.size = size
        self.peaks = list(peaks)

    @classmethod
    def load(cls, size: int, read: NodeReader) -> "Frontier":
        return cls(size, [read(*node) for node in _subtrees(0, size)])

    def append(self, leaf: bytes) -> bytes:
        """Add a leaf. Return its hash, then the hashes of the subtrees it completes, lowest first."""
        completed = top = leaf
        carry = self.size
        while carry & 1:
            top = node_hash(self.peaks.pop(), top)
            completed += top
            carry >>= 1
        self.peaks.append(top)
        self.size += 1
        return completed

    def root(self) -> bytes:
        return _fold(self.peaks)


def inclusion_proof(index: int, size: int, read: NodeReader) -> list[bytes]:
    proof = []
    start, end = 0, size
    while end - start > 1:
        middle = start + _split(end - start)
        if index < middle:
            proof.append(_range_hash(middle, end, read))
            end = middle
        else:
            proof.append(_range_hash(start, middle, read))
            start = middle
    return proof[::-1]


def consistency_proof(old_size: int, size: int, read: NodeReader) -> list[bytes]:
    proof = []
    start, end = 0, size
    while old_size < end:
        middle = start + _split(end - start)
        if old_size <= middle:
            proof.append(_range_hash(middle, end, read))
            end = middle
        else:
            proof.append(_range_hash(start, middle, read))
            start = middle
    if start:
        proof.append(_range_hash(start, end, read))
    return proof[::-1]


def is_included(leaf: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes) -> bool:
    if not 0 <= index < size or len(leaf) != HASH_SIZE:
        return False
    sides = list(_sibling_is_left(index, size - 1))
    if len(sides) != len(proof):
        return False
    top = leaf
    for sibling, is_left in zip(proof, sides, strict=True):
        top = node_hash(sibling, top) if is_left else node_hash(top, sibling)
    return top == root


def is_consistent(old_size: int, size: int, proof: Sequence[bytes], old_root: bytes, root: bytes) -> bool:
    """Return whether the tree of `size` leaves extends the older tree. An empty tree proves nothing."""
    if not 0 < old_size <= size:
        return False
    if old_size == size:
        return not proof and old_root == root
    level = (old_size & -old_size).bit_length() - 1
    hashes = [old_root, *proof] if old_size == 1 << level else list(proof)
    sides = list(_sibling_is_left((old_size - 1) >> level, (size - 1) >> level))
    if len(sides) != len(hashes) - 1:
        return False
    old = new = hashes[0]
    for sibling, is_left in zip(hashes[1:], sides, strict=True):
        if is_left:
            old, new = node_hash(sibling, old), node_hash(sibling, new)
        else:
            new = node_hash(new, sibling)
    return old == old_root and new == root


def _sibling_is_left(position: int, last: int) -> Iterator[bool]:
    """Yield, for each sibling on the way from a node to the root, whether it is on the left."""
    while last:
        if position & 1 or position < last:
            yield bool(position & 1)
        position >>= 1
        last >>= 1


def _split(count: int) -> int:
    """Return the largest power of two below `count`."""
    return 1 << (count - 1).bit_length() - 1


def _subtrees(start: int, end: int) -> Iterator[tuple[int, int]]:
    while start < end:
        level = (end - start).bit_length() - 1
        yield level, start >> level
        start += 1 << level


def _range_hash(start: int, end: int, read: NodeReader) -> bytes:
    return _fold([read(*node) for node in _subtrees(start, end)])


def _fold(peaks: Sequence[bytes]) -> bytes:
    if not peaks:
        return EMPTY_ROOT
    top = peaks[-1]
    for peak in peaks[-2::-1]:
        top = node_hash(peak, top)
    return top
