"""What every adapter must do, checked on throwaway subjects and a throwaway ledger."""

import secrets
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ..adapters.described import Adapter
from ..ledger import QuietusError
from . import portable
from .backoff import backoff_attempts
from .erasure.drain import Drain
from .governor import Governor
from .stores.store_set import as_store
from .subjects import subject_ref

_ODD_IDS = ("{}#x", "{}?x=1", "x/../{}", "{}%", "{}' OR '1'='1")


def check_conformance(
    client: Any, *, adapter: Adapter | None = None, writes: int = 25, timeout: float = 30
) -> list[str]:
    """Return what is wrong with a store's adapter: nothing, if the list is empty. Use a test instance.

    Make `writes` more than a page of the store's listings.
    """
    with tempfile.TemporaryDirectory() as folder:
        governor = Governor(folder, {"store": as_store(client, adapter)})
        trial = _Trial(governor, timeout)
        try:
            return list(trial.problems(writes))
        except QuietusError as error:
            return [str(error)]
        finally:
            for subject in trial.subjects:
                with suppress(QuietusError):
                    governor.forget(subject, timeout=min(timeout, 1))
            governor.store_set.threads.close()
            governor.ledger.close()


class _Trial:
    def __init__(self, governor: Governor, timeout: float) -> None:
        self._governor, self._governed, self._timeout = governor, governor.store_set.choose(), timeout
        person = f"quietus-conformance-{secrets.token_hex(4)}"
        self.subjects = person, f"{person}0"  # A loose match takes the one for the other.

    def problems(self, writes: int) -> Iterator[str]:
        (person, bystander), word = self.subjects, f"Zq{secrets.token_hex(4)}"
        self._write(bystander, ["Bystander Brown keeps bees."])
        theirs = self._held(bystander, at_least=1)
        if any(self._held(person).values()):
            yield "a subject that was never written to shows data: the read matches too much"
        self._write(person, [f"Person {word} visited Town{number}." for number in range(writes)])
        found = self._held(person, at_least=writes)
        if (most := max(count or 0 for count in found.values())) < writes:
            yield f"after {writes} writes no copy class shows more than {most}: read to the last page"

        for odd in _ODD_IDS:
            self._governor.forget(odd.format(bystander), timeout=min(self._timeout, 1))
        if self._held(bystander) != theirs or self._held(person) != found:
            yield "erasing an id with # ? / % or a quote changed another subject's data: escape it"
            return

        call = self._governed.store.call_of_add(f"Person {word} came back.", person)
        receipt = self._governor.forget(person, timeout=self._timeout)
        if problem := portable.fence_problem(self._governed, call):
            yield problem
        if not receipt.complete:
            yield f"the erasure is {receipt.verdict}: {receipt.downstream_error}"
        elif f"{word} visited" in self._search(word, person):
            yield "a search still finds the erased subject's text: a copy class is missing"
        if self._held(bystander) != theirs:
            yield "the erasure changed another subject's data"

    def _write(self, subject: str, texts: list[str]) -> None:
        governed = self._governed
        for text in texts:
            portable.add(governed, text, subject, send=governed.store.add_verbatim)
        drain = Drain([governed], [subject_ref(governed.ledger, subject)])
        drain.wait(time.monotonic() + self._timeout, probe=True)

    def _held(self, subject: str, at_least: int = 0) -> dict[str, int | None]:
        """Return the count of each class. Residue is left out, as any erasure changes it."""
        residue = {copy.name for copy in self._governed.store.copies() if copy.residue}
        for _ in backoff_attempts(time.monotonic() + self._timeout):
            copies = self._governor.forget(subject, dry_run=True, timeout=self._timeout).stores[0].copies
            counts = {copy.name: copy.found for copy in copies if copy.name not in residue}
            if any((count or 0) >= at_least for count in counts.values()):
                break
        return counts

    def _search(self, query: str, subject: str) -> str:
        """A store may refuse to search for a subject that is gone."""
        with suppress(QuietusError):
            return repr(portable.search(self._governed, query, subject))
        return ""
