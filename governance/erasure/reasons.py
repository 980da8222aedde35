"""Why something is not verified: a code with its details, and the sentence that names the remedy."""

from dataclasses import dataclass

from ...adapters.copies import Obstacle, OutOfTime, RateLimited
from ..log.reports import ReasonCode

_SENTENCES = {
    ReasonCode.REMAINS: "the read-back found data. "
    "Run forget; if it is still there, check that the store deletes",
    ReasonCode.OUT_OF_REACH: "{}",
    ReasonCode.FAILED: "the store raised {}. Fix the store or its credentials, then forget again",
    ReasonCode.TIMED_OUT: "the store did not answer in time. Forget again, with a longer timeout",
    ReasonCode.UNFINISHED: "the work did not fit in the time-out. Recheck, or let the schedule do so: "
    "it goes on from where it stopped",
    ReasonCode.RATE_LIMITED: "the store limits its calls, and the work did not fit in the time-out. "
    "Recheck, or let the schedule do so: it goes on from where it stopped",
    ReasonCode.UNSETTLED_WRITE: "a write for this subject may still land. Forget again once it has ended",
    ReasonCode.WRITTEN_SINCE: "the subject was written to during the delete, and old rows cannot be told "
    "from new. Delete again, or forget them",
    ReasonCode.READMITTED: "the subject was readmitted meanwhile. Forget again",
    ReasonCode.HELD: "a legal hold keeps the bytes of deleted rows from being scrubbed. "
    "The receipt must wait: recheck when the hold has ended",
    ReasonCode.NOTHING_SHOWN: "the ledger shows live data, and the store showed none before the delete. "
    "Check its URL and key, run `quietus doctor`, then forget again",
    ReasonCode.NOT_READ: "this instance may hold copies, and nobody has read it back. "
    "Forget again where it runs, with its key. If it is destroyed, run `quietus store retire {}`",
    ReasonCode.FORKED: "since a fork, another process has its own copy of the client's memory, and nobody "
    "has read that back. Call `wrap()` on the client there, or end that process, then forget again. "
    "If it has crashed, run `quietus store retire {}`",
    ReasonCode.OTHER_CLIENT: "the ledger shows memories that another client wrote, and this one lacks "
    "them. Forget through that client too, and give each store its own name. If the two are one store, "
    "run `quietus doctor` once that client is gone, then forget again",
    ReasonCode.NOT_LISTED: "the ledger shows a live memory that the store did not list, so it may be hidden "
    "or not indexed yet. Forget again later. If that fails, give the store an Adapter with `get_memory`, "
    "or declare `rows_expire`",
    ReasonCode.UNPROVEN_LISTING: "this backend has never listed a row with this subject's id, not even a "
    "control row, so it may be blind to the id or slow to index. Check it, then forget again",
    ReasonCode.UNTESTED_VERSION: "Quietus has not been tested with {}, which may keep copies that it does "
    "not know. Run `quietus doctor`, which looks for them, then forget again",
    ReasonCode.AWAITS_REVIEW: "memories were inferred from calls in which this person spoke, and may be "
    "theirs or another speaker's. Erase or keep each with `quietus inferred ID --review`, "
    "which signs a new receipt",
    ReasonCode.HELD_FOR_ANOTHER: "rows of this person's are filed under another user, and a legal hold on "
    "that user, on someone else in them or on a tag keeps them. The receipt must wait: forget again when the "
    "hold has ended",
    ReasonCode.NO_READ_BACK: "the store cannot be read back. Give it a `get_all`, or its Adapter a Copy",
    ReasonCode.NO_ANSWER: "the store's answer was no list, or reported an error. "
    "Fix the store, then forget again",
    ReasonCode.STRANGE_ANSWER: "the store's answer was not empty, and in a form that Quietus does not know",
    ReasonCode.HIDDEN_ERRORS: "this backend hides failed reads, and showed no control row. "
    "Check it, then recheck",
    ReasonCode.WHOLE_SUBJECTS_ONLY: "Quietus cannot delete one memory from this store. Forget its subject",
    ReasonCode.NOT_BY_ID: "this class cannot be searched for one memory: its rows lack the id, "
    "or the memory's subject is not known. Forget the subject",
    ReasonCode.UNCOMMITTED: "the client's delete left its transaction open, so others still see the data. "
    "Commit it, then forget again",
    ReasonCode.AMBIGUOUS_ID: "asked for this id as a number, the store gave rows that name nobody, and may "
    "be everyone's. Have its rows name their subject, then forget again",
    ReasonCode.ORPHANS: "deletes that Quietus did not see left history that may be this subject's. "
    "Run `quietus store purge-orphans`, then forget again. Under a legal hold, the receipt must wait. "
    "A regular `quietus baseline` prevents this",
    ReasonCode.UNCLAIMED: "the history file has rows that may be this subject's, or another collection's or "
    "person's, so they were left. See them with `quietus store unclaimed`, say whose they are with "
    "`quietus store claim`, then forget again",
    ReasonCode.UNSCRUBBED_FILES: "Quietus cannot rewrite this embedded backend's files, which keep deleted "
    "rows. Use a tested backend",
    ReasonCode.REPLACED_PARTS: "the client's history, vector store or files were replaced or moved after it "
    "was wrapped. Put them back, or wrap the client once its parts are final, then forget again",
    ReasonCode.CANNOT_FILTER: "this store cannot find all of its rows by that field. Forget the people in "
    "the scope, or erase it with the store's own tools",
    ReasonCode.UNKNOWN_FIELD: "no row was seen with a field of that name, and no write named this scope. "
    "Check its spelling. If it is wrong, readmit this scope, and forget the right one",
    ReasonCode.UNREADABLE: "a sealed row does not open, so it is given without its text. Restore the ledger "
    "with its journal, or erase the row",
    ReasonCode.TURNS_HELD: "a legal hold may cover the subject's chat turns, so they were left, and may "
    "repeat the memory. The receipt must wait: ask again when the hold has ended",
    ReasonCode.NEW_TEXT_MISSING: "the store no longer has the memory, so it lacks the new text too. "
    "If it was deleted, erase what it left with `forget_memory`",
    ReasonCode.OTHER_ID: "what was written for this subject is stored under another id, as when a subclass's "
    "`add` changes `user_id`. If that id is this person's too, forget again with it as an alias",
}
_OUT_OF_TIME = {OutOfTime.__name__: ReasonCode.UNFINISHED, RateLimited.__name__: ReasonCode.RATE_LIMITED}


@dataclass(frozen=True)
class Reason:
    code: ReasonCode
    detail: str = ""
    """An error's class, an instance, or an adapter's own remedy. Never a store's text."""

    def __str__(self) -> str:
        if self.code is ReasonCode.FAILED and (remedy := Obstacle.remedy_for(self.detail)):
            return f"{self.code}: {self.detail}. {remedy}"
        return f"{self.code}: {_SENTENCES[self.code].format(self.detail)}"


def reason_of_error(error: str) -> Reason:
    """Return the reason for an error's class. Running out of time is not the store's fault."""
    code = ReasonCode.RATE_LIMITED if error.endswith(" 429") else _OUT_OF_TIME.get(error)
    return Reason(code) if code else Reason(ReasonCode.FAILED, error)


def sentence(reason: Reason | None) -> str | None:
    return None if reason is None else str(reason)
