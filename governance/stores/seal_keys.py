"""The keys that a sealed client is given. They refer to its ledger and its place, and never to the client."""

from collections.abc import Collection, Mapping

from ...adapters.sealing import SealKey, SealSettings, SealState
from ...ledger import Ledger, LedgerUnavailableError
from ..errors import SealedStoreError, UnreadableRowError
from ..log.seals import key_with_id
from ..subjects import NOBODY, SubjectRef, subject_ref
from .key_cache import KeyCache

NEEDS_SEAL = (
    "this store is sealed, and would give ciphertext to this client. Wrap it with `seal=True`, or set "
    "`seal = true` for it in quietus.toml, on the ledger that sealed it"
)


def ledger_id(ledger: Ledger) -> str:
    return ledger.lookup.digest("ledger id", "").hex()[:16]


class StoreKeys:
    def __init__(self, fields: Collection[str] | None, *, begins: bool = True) -> None:
        """`fields` is None for a client that was wrapped without `seal`. These keys then only stop it."""
        self.is_wanted, self.fields = fields is not None, frozenset(fields or ())
        self.is_new = self.is_wanted
        """Nothing has acted yet on the request to seal."""
        self.begins = begins
        """To open a store that is not sealed begins sealing it. Otherwise that waits for `seal`."""
        self._opened: tuple[KeyCache, str] | None = None

    def open(self, ledger: Ledger, place: str) -> None:
        self._opened = KeyCache.of(ledger), place

    @property
    def is_open(self) -> bool:
        return self._opened is not None

    @property
    def cache(self) -> KeyCache:
        return self._where[0]

    @property
    def ledger_id(self) -> str:
        return ledger_id(self.cache.ledger)

    def settings(self) -> SealSettings:
        cache, place = self._where
        if not (settings := cache.settings(place)):
            if not self.begins:
                return SealSettings(SealState.UNSEALED, self.fields)
            raise LedgerUnavailableError("the ledger does not say that this store is sealed: wrap it again")
        if not self.is_wanted and settings.state is not SealState.UNSEALED:
            raise SealedStoreError(NEEDS_SEAL)
        return settings

    def of_subject(self, subject: str | None) -> SealKey | None:
        return self.cache.of_subject(self._ref(subject))

    def by_id(self, key_id: str) -> SealKey | None:
        return self.cache.by_id(key_id)

    def for_writing(self, subject: str | None) -> SealKey | None:
        cache, place = self._where
        self.settings()
        return cache.for_writing(place, self._ref(subject)) if cache.settings(place) else None

    def of_memories(self, ids: Collection[str]) -> Mapping[str, SealKey]:
        cache, place = self._where
        cache.ledger.flush()
        with cache.ledger.read() as view:
            owners = view.vault.owners("memory", ids, place)
        refs = {key: SubjectRef(each[-1]) for key, each in owners.items()}
        keys = {ref: cache.for_writing(place, ref) for ref in set(refs.values())}
        return {memory: key for memory, ref in refs.items() if (key := keys[ref])}

    def is_held(self, key_id: str) -> bool:
        """Any hold on a tag counts too: the tags of an erased person's rows are no longer known."""
        with self.cache.ledger.read() as view:
            entry = key_with_id(view, key_id)
            return any(
                view.facts_under(f"held/{each}") for each in ("tags", *(entry.subjects if entry else ()))
            )

    def refusal(self, why: str) -> Exception:
        return SealedStoreError(f"this store is sealed: {why}")

    def unreadable(self, row: str, why: str) -> Exception:
        return UnreadableRowError(f"{row} is sealed, and does not open: {why}")

    @property
    def _where(self) -> tuple[KeyCache, str]:
        if not self._opened:
            raise LedgerUnavailableError("a sealed store cannot be read until its ledger has answered")
        return self._opened

    def _ref(self, subject: str | None) -> SubjectRef:
        return subject_ref(self.cache.ledger, subject) if subject else NOBODY
