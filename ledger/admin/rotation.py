"""Replacing the signing key or the root key, and retiring the old one. Each step can be run again.

The old key stays in the keyring until it is retired, because backups from before the rotation need it.
"""

from dataclasses import dataclass
from functools import partial
from itertools import count

from ..errors import QuietusError
from ..keys.crypto import RootKey
from ..keys.keyring import KeyKind, Keyring
from ..ledger import Ledger
from ..schema import SEAL_FACTS
from ..tlog.note import Signer
from ..transaction import Transaction, View

_PAGE = 2048


@dataclass(frozen=True)
class KeyState:
    kind: KeyKind
    id: str
    """A signing key's verifier key, or a digest of a root key."""
    state: str
    """`next`, `in use`, `replaced` or `retired`."""


def list_keys(ledger: Ledger) -> list[KeyState]:
    ledger.key_set.reload()
    with ledger.read() as view:
        used = {kind: _used_keys(ledger, view, kind) for kind in KeyKind}
    found = []
    for kind, (*earlier, current) in used.items():
        held = _keyring_secrets(ledger, kind)
        found += [KeyState(kind, key, "replaced" if key in held else "retired") for key in earlier]
        found.append(KeyState(kind, current, "in use"))
        found += [KeyState(kind, key, "next") for key in held if key not in used[kind]]
    return found


def rotate(ledger: Ledger, kind: KeyKind) -> str:
    """Move to the keyring's next key, and return its id. A keyring that is not supplied gets a new key."""
    ring = ledger.key_set.rings[kind]

    def work(transaction: Transaction) -> str:
        ledger.key_set.reload()
        used = _used_keys(ledger, transaction, kind)
        unused = [secret for key, secret in _keyring_secrets(ledger, kind).items() if key not in used]
        if ring.supplied and not unused:
            raise QuietusError(
                f"{ring.label} holds no new {kind} key. Add one with `quietus keygen DIR --add {kind}`, "
                "give the file to every host, and rotate again"
            )
        secret = unused[0] if unused else ring.add()
        if kind is KeyKind.SIGNING:
            transaction.hand_over(Signer(ring.origin, secret))
        else:
            change_root(transaction, RootKey(secret))
        return _id(ring, secret)

    new = ledger.commit(work)
    if kind is KeyKind.ROOT:
        rewrap(ledger)
    return new


def retire(ledger: Ledger, kind: KeyKind, *, backed_up: bool = False) -> list[str]:
    """Destroy the keys that were replaced, record their retirement, and return their ids.

    `backed_up` is the operator's word that other tools have backed the ledger up since the rotation ended.
    """
    ring = ledger.key_set.rings[kind]
    with ledger.read() as view:
        replaced = _used_keys(ledger, view, kind)[:-1]
    if kind is KeyKind.ROOT:
        ledger.commit(partial(_require_backup, replaced, backed_up))
        rewrap(ledger)

    def work(transaction: Transaction) -> list[str]:
        ledger.key_set.reload()
        held = _keyring_secrets(ledger, kind)
        if lines := [str(number) for number, key in enumerate(held, 1) if key in replaced]:
            if ring.supplied:
                raise QuietusError(
                    f"the ledger no longer needs line {', '.join(lines)} of {ring.label}. Delete that "
                    "from every copy of the file, and retire again to record it"
                )
            ring.save([secret for key, secret in held.items() if key not in replaced])
            ledger.key_set.reload()
        if keys := [key for key in replaced if not transaction.fact(f"retired_key/{key}")]:
            transaction.append(
                "key_retirement", kind=kind, keys=keys, sets=[f"retired_key/{k}" for k in keys]
            )
        return keys

    return ledger.commit(work)


def record_backup(transaction: Transaction, root: str, *, declared: bool = False) -> None:
    """Record that a backup exists which needs no earlier root key than this one."""
    transaction.append("backup", root=root, declared=declared, sets=[f"backup/{root}"])


def _require_backup(replaced: list[str], declared: bool, transaction: Transaction) -> None:
    """Retiring a root key ends every older backup, and with them the only other copy of the sealing keys."""
    slots = transaction.vault.slots
    is_due = any(not transaction.fact(f"retired_key/{key}") for key in replaced)
    root = slots.root_in_use().id.hex()
    if not is_due or not transaction.facts_under(SEAL_FACTS) or transaction.fact(f"backup/{root}"):
        return
    if not slots.are_all_rewrapped():
        raise QuietusError("the rotation was cut short. Rotate the root key again, back up, and then retire")
    if not declared:
        raise QuietusError(
            "this ledger has the keys to sealed memories, and no backup since the rotation. Run `quietus "
            "backup` first. If other tools have made one since, as on PostgreSQL, pass --backed-up"
        )
    record_backup(transaction, root, declared=True)


def change_root(transaction: Transaction, root: RootKey) -> None:
    old, execute = transaction.vault.slots.root_in_use(), transaction.sql.execute
    lookup = old.unwrap(execute("SELECT lookup_key FROM ledger").fetchone()[0], "lookup")
    execute("UPDATE ledger SET lookup_key = ?", (root.wrap(lookup, "lookup"),))
    transaction.append(
        "root_rotation", previous=old.id.hex(), key=root.id.hex(), sets=[f"root/{root.id.hex()}"]
    )


def rewrap(ledger: Ledger) -> None:
    """Wrap every subject key under the root in use. Each page has its own commit, so that writers go on."""

    def page(first: int, transaction: Transaction) -> bool:
        return transaction.vault.slots.rewrap(first, _PAGE)

    for first in count(1, _PAGE):
        if not ledger.commit(partial(page, first)):
            return


def _used_keys(ledger: Ledger, view: View, kind: KeyKind) -> list[str]:
    """Return the ids of the keys that the log has used, oldest first."""
    if kind is KeyKind.SIGNING:
        fact, current = "rotation", str(ledger.signer(view).key)
    else:
        fact, current = "root", view.vault.slots.root_in_use().id.hex()
    return [*(entry["previous"] for entry in view.facts_under(fact)), current]


def _keyring_secrets(ledger: Ledger, kind: KeyKind) -> dict[str, bytes]:
    ring = ledger.key_set.rings[kind]
    return {_id(ring, secret): secret for secret in ring.secrets}


def _id(ring: Keyring, secret: bytes) -> str:
    return str(Signer(ring.origin, secret).key) if ring.kind is KeyKind.SIGNING else RootKey(secret).id.hex()
