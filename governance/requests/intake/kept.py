"""Mappings that the ledger keeps by name. Each is sealed, since it quotes a list's headings and values."""

from ....ledger import Ledger
from ....ledger.transaction import Transaction
from ...actor import actor_fields
from ...errors import InvalidInputError, NotFoundError
from .mapping import ListMapping

_MAX_NAME = 80


def mapping_name(name: str) -> str:
    if not 0 < len(name := name.strip()) <= _MAX_NAME or not name.isprintable() or "/" in name:
        raise InvalidInputError(
            f"a mapping's name is one line of at most {_MAX_NAME} characters, with no slash"
        )
    return name


class KeptMappings:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def all(self) -> dict[str, ListMapping]:
        with self._ledger.read() as view:
            kept = [view.vault.get_sealed(each["mapping"], "mapping") for each in view.facts_under("mapping")]
        return {name: ListMapping.model_validate(body) for name, body in sorted(filter(None, kept))}

    def get(self, name: str) -> ListMapping:
        with self._ledger.read() as view:
            if kept := view.vault.get_sealed(self._key(name), "mapping"):
                return ListMapping.model_validate(kept[1])
        raise NotFoundError("no mapping is kept under this name")

    def keep(self, name: str, mapping: ListMapping) -> None:
        """Keep the mapping, in place of any other with this name."""
        key, kept, by = self._key(name), [mapping_name(name), mapping.model_dump()], actor_fields()

        def work(transaction: Transaction) -> None:
            if transaction.vault.get_sealed(key, "mapping") != kept:
                transaction.vault.put_sealed(key, "mapping", kept)
                transaction.append("mapping", mapping=key, sets=[f"mapping/{key}"], **by)

        self._ledger.commit(work)

    def remove(self, name: str) -> None:
        key, by = self._key(name), actor_fields()

        def work(transaction: Transaction) -> None:
            if transaction.fact(f"mapping/{key}"):
                transaction.vault.shred_locator(key)
                transaction.append("mapping_end", mapping=key, clears=[f"mapping/{key}"], **by)

        self._ledger.commit(work)

    def _key(self, name: str) -> str:
        return self._ledger.lookup.reference("mapping", mapping_name(name).casefold())
