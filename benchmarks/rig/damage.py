"""Seeded damage to a ledger's rows and to JSON. The hashing here is its own, and not the ledger's."""

import json
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from random import Random
from typing import Any

from quietus.ledger.tlog.note import Signer

Tables = dict[str, list[list[Any]]]
ODD_JSON = [
    None,
    True,
    0,
    -1,
    1.5,
    2**63,
    "",
    "x",
    "\0",
    "9999-12-31T23:59:59Z",
    [],
    [[]],
    ["x"],
    {},
    {"a": 1},
]
ODD_NUMBERS = [-1, -(2**63), 2**31, 2**62, 2**63 - 1]


def edited(rng: Random, data: bytes) -> bytes:
    at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
    byte = rng.choice([rng.randbytes(1), data[other : other + 1]])
    return data[:at] + rng.choice([byte + data[at + 1 :], byte + data[at:], data[at + 1 :], b""])


def edited_json(rng: Random, data: bytes) -> bytes:
    """One value is replaced or dropped. What is no JSON comes back as it was."""

    def change(value: Any, chance: float) -> Any:
        if not (isinstance(value, dict | list) and value) or rng.random() < chance:
            return rng.choice(ODD_JSON)
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if rng.random() < 0.2:
            del value[key]
        else:
            value[key] = change(value[key], 0.3)
        return value

    with suppress(ValueError, RecursionError):
        return json.dumps(change(json.loads(data), 0.02), separators=(",", ":")).encode()
    return data


def root(leaves: Sequence[bytes]) -> bytes:
    """RFC 6962, section 2.1."""
    if len(leaves) < 2:
        return leaves[0] if leaves else sha256().digest()
    half = 1 << (len(leaves) - 1).bit_length() - 1
    return sha256(b"\1" + root(leaves[:half]) + root(leaves[half:])).digest()


def leaves_of(bodies: Sequence[bytes]) -> list[bytes]:
    return [sha256(b"\0" + body).digest() for body in bodies]


def signed(leaves: Sequence[bytes], signer: Signer) -> str:
    return signer.sign(f"{signer.key.name}\n{len(leaves)}\n{b64encode(root(leaves)).decode()}\n")


def rebuilt(bodies: Sequence[bytes], signers: Sequence[Signer] = ()) -> Tables:
    """The tables that a careful forger would store with these entries. With keys, the checkpoints too."""
    leaves, standing, unsettled, mentions, kept, turn = leaves_of(bodies), {}, set(), set(), [], 0
    entries = []
    for index, body in enumerate(bodies):
        size = index + 1
        widths = [1 << level for level in range((size & -size).bit_length())]
        entries.append([index, body, b"".join(root(leaves[size - width : size]) for width in widths)])
        try:
            fields = {**json.loads(body)}
        except (ValueError, TypeError):
            continue
        mentions |= {(each, index) for each in _texts(fields, "subjects") + _texts(fields, "derives_from")}
        for name in _texts(fields, "clears"):
            standing.pop(name, None)
        standing.update(dict.fromkeys(_texts(fields, "sets"), index))
        unsettled = {each for each in unsettled if each != fields.get("settles")}
        if fields.get("type") == "write":
            unsettled.add(index)
        elif signers and fields.get("type") == "receipt":
            kept.append([index, signed(leaves[:size], signers[turn])])
        elif signers and fields.get("type") == "key_rotation":
            kept.append([index, signers[-1].countersign(signed(leaves[:size], signers[0]))])
            turn = -1
    tables: Tables = {
        "entries": entries,
        "standing": [list(row) for row in standing.items()],
        "unsettled": [[index] for index in sorted(unsettled)],
        "mentions": [list(row) for row in sorted(mentions)],
    }
    return {**tables, "checkpoints": kept, "head": [[signed(leaves, signers[turn])]]} if signers else tables


def _texts(fields: dict[str, Any], name: str) -> list[str]:
    values = fields.get(name)
    return [each for each in values if isinstance(each, str)] if isinstance(values, list) else []
