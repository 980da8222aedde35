"""The tables that version 4 adds, each with its answer's source and its limit."""

from ..v1.history import SPAN, History
from ..v1.sections import Days
from ..v1.tables import Section, Table
from .read_log import STATES, ReadLog

REVIEW_COUNTS = "found", "redacted", "erased", "kept", "held", "unreviewed", "failed"
_RECEIPT = "entry", "at", "id", "verdict", "subjects", "request", "actor"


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


def reads_section(history: History, days: Days, log: ReadLog) -> Section:
    tables = [
        Table(
            "logs",
            "Read logs",
            "Each store whose reads have been logged: since when, for how many days records are now kept, "
            "and how many batches the period has.",
            "Only reads through Quietus. The log has each record's digest, and the record itself is sealed. "
            "A store that is not listed has no read log.",
            ("store", "began", "days", "batches"),
            log.logs,
        ),
        Table(
            "records",
            "Records, checked against their digests",
            "A record is one person's reads in one batch. The producer opened each of the period's, and "
            "compared it with its digest in the log. One that has neither expired nor gone with an erasure "
            "is missing or altered.",
            "The states are the producer's own word: the records are sealed, and their digests keyed. The "
            "check confirms that they add up to the log's digests, and that no more expired than were due.",
            ("store", "records", *STATES),
            log.records,
            whole=True,
        ),
        Table(
            "damaged",
            "Batches with missing or altered records",
            "Nobody can list those reads any more.",
            "The producer's own word. Only the first 10,000 batches are listed, and all are counted above.",
            ("entry", "store", "first", "at", "missing", "altered"),
            log.damaged,
            whole=True,
        ),
        Table(
            "by_token",
            "Who read",
            "The reads in the intact records, by token, and the memories that they returned. A read counts "
            "once for each person in it. Reads without a token have an empty name.",
            "The producer's own word. Whose data was read, and whom a caller claimed to be, stay sealed. "
            "Reads of simulated data are counted too.",
            ("store", "token", "reads", "memories"),
            log.by_token,
        ),
        Table(
            "batches",
            "Batches",
            "Each that may have a read of the period, with how many records it commits to, and how many "
            "reads returned rows of no known owner.",
            "A batch counts whole, even if it began before the period or ended after it.",
            ("entry", "at", "store", "first", "expires", "records", "unowned"),
            log.batches,
        ),
        Table(
            "gaps",
            "Gaps",
            "The times in the period for which reads of a store may be missing.",
            "A restore is a gap in every store. A crash is listed once another process has noticed it.",
            ("entry", "store", "reason", "start", "end", "count"),
            log.gaps,
            whole=True,
        ),
        Table(
            "readers",
            "Processes that have not ended",
            "Those that read a logged store, as of this bundle. The log has none of their reads after the "
            "time given.",
            "The log does not show whether such a process is still alive.",
            ("entry", "store", "logs", "through"),
            log.readers,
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
