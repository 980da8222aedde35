"""The tables that version 4 adds, each with its answer's source and its limit."""

from collections.abc import Callable, Iterable

from ..v1.history import SPAN, History
from ..v1.sections import Days
from ..v1.tables import Row, Section, Table

REVIEW_COUNTS = "found", "redacted", "erased", "kept", "held", "unreviewed", "failed"
_RECEIPT = "entry", "at", "id", "verdict", "subjects", "request", "actor"

Rows = Callable[[], Iterable[Row]]


def rights_section(history: History, days: Days) -> Section:
    tables = [
        Table(
            "restrictions",
            "Restrictions",
            "Those that stood at any time in the period, of a person or of one memory of theirs.",
            "A restriction stops only reads and writes made through Quietus. Its reason is sealed, and is "
            "not here. It also ends when an erased person's watch does.",
            ("id", "subjects", "memory", "request", "actor", *SPAN),
            lambda: history.spans("restrictions", *days),
        ),
        Table(
            "restricted_writes",
            "Writes that they refused",
            "Those of the period.",
            "A read from which rows were left out is not recorded here.",
            ("entry", "at", "op", "subjects", "actor"),
            lambda: history.noted("restricted_writes", *days),
        ),
        Table(
            "corrections",
            "Corrections",
            "The receipts of the period for a memory that got a new text, the worst verdicts first. A "
            "review's redactions are among them.",
            "Verified means that the new text was read back, and no old version was. It is no erasure of "
            "the memory or the person. Neither text is here.",
            (*_RECEIPT, "memory", "new_text_found"),
            lambda: history.noted("corrections", *days),
        ),
        Table(
            "reviews",
            "Reviews",
            "The receipts of the period for a review of a person's mentions in other subjects' data, or of "
            "the memories inferred from their words. Each cites the receipts of the memories it changed.",
            "A hit that was kept still names the person. The terms and the reviewer's reasons are not here, "
            "so a later review that ends a failure may have looked for other terms.",
            (*_RECEIPT, "of", *REVIEW_COUNTS, "receipts"),
            lambda: history.noted("reviews", *days),
        ),
        Table(
            "scopes",
            "Erasures of scopes",
            "The receipts of the period for a session, an agent, an app or an organisation, with how many "
            "people had data in it.",
            "None of those people was erased: they keep their other data.",
            (*_RECEIPT, "kind", "field", "people"),
            lambda: history.noted("scopes", *days),
        ),
        Table(
            "filed_rows",
            "Rows under other users",
            "What a person's erasure or restriction found in the period under other users, by a field that "
            "names the person: the memories that are theirs, and those that went to review.",
            "Only the fields that the deployment has named are looked at.",
            ("entry", "at", "subjects", "place", "memories", "to_review"),
            lambda: history.noted("filed_rows", *days),
        ),
    ]
    return Section("rights", "Other requests", tables)


def reads_section(history: History, days: Days, logs: Rows, gaps: Rows, readers: Rows) -> Section:
    tables = [
        Table(
            "logs",
            "Read logs",
            "Each store whose reads have been logged: since when, for how many days records are now kept, "
            "and how many batches the period has.",
            "Only reads through Quietus. The log has each record's digest, and the record itself is sealed. "
            "A store that is not listed has no read log.",
            ("store", "began", "days", "batches"),
            logs,
        ),
        Table(
            "gaps",
            "Gaps",
            "The times in the period for which reads of a store may be missing.",
            "A restore is a gap too. A crash is listed once another process has noticed it.",
            ("entry", "store", "reason", "start", "end", "count"),
            gaps,
        ),
        Table(
            "readers",
            "Processes that have not ended",
            "Those that read a logged store, as of this bundle. The log has none of their reads after the "
            "time given.",
            "The log does not show whether such a process is still alive.",
            ("entry", "store", "logs", "through"),
            readers,
        ),
        Table(
            "reports",
            "Answers",
            "Each list of a person's reads that was made for a request in the period.",
            "That it reached the person is the operator's word.",
            ("entry", "at", "subjects", "reads", "gaps", "actor"),
            lambda: history.noted("read_reports", *days),
        ),
    ]
    return Section("reads", "Reads", tables)
