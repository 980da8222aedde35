"""The answer to "who read my data?". It has the methods of an export, and is handed over as one is."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...ledger.tlog.entry import timestamp
from ..reads import Reads, reads_of
from ..receipts.printing import Issuer, render
from ..stores.person import Person
from ..stores.store_set import StoreSet

REPORT_VERSION = 1


@dataclass(frozen=True)
class ReadsReport:
    subject_ids: Sequence[str] = field(repr=False)
    made_at: str
    reads: Reads = field(repr=False)

    @classmethod
    def of(cls, stores: StoreSet, person: Person) -> "ReadsReport":
        return cls(person.ids, timestamp(), reads_of(stores, person))

    @property
    def complete(self) -> bool:
        """Whether it can be handed over. A gap does not stop that: it is stated, and no retry closes it."""
        return self.reads.since is not None

    @property
    def has_data(self) -> bool:
        return bool(self.reads)

    def to_json(self) -> str:
        about = {"version": REPORT_VERSION, "subject_ids": self.subject_ids, "made_at": self.made_at}
        return json.dumps({**about, **self.reads.to_dict()}, indent=2)

    def to_html(
        self, *, issuer: Issuer | None = None, name: str | None = None, reference: str | None = None
    ) -> str:
        """Return the page for the person. `name` and `reference` are their request's."""
        return render(
            "requests/reads_report.html", report=self, issuer=issuer, name=name, reference=reference
        )
