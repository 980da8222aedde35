"""The root of every error that Quietus raises, and the ledger's own."""


class QuietusError(Exception):
    """Quietus refused or could not do something. The message says what to do next."""

    code = "refused"
    """A stable name for programs to check. The message may be reworded."""


class LedgerUnavailableError(QuietusError):
    """The ledger cannot be opened or cannot record. A write refused with it never reached the store."""

    code = "ledger_unavailable"


class LedgerDownError(LedgerUnavailableError):
    """The ledger is locked or out of reach. Unlike a wrong key or a loss, that may pass by itself."""


class CommitInDoubtError(LedgerUnavailableError):
    """The connection was lost during a commit, which may have succeeded."""


class NotGenuineError(QuietusError):
    """A key, note, proof or receipt is malformed, altered, or not signed by a trusted key."""

    code = "not_genuine"
