"""Why governance refuses something. Each message says what to do next, and holds no subject id."""

from datetime import datetime

from ..ledger import QuietusError


class InvalidSubjectError(QuietusError, ValueError):
    """The id cannot name one person. Nothing was touched."""

    code = "invalid_subject"


class InvalidInputError(QuietusError, ValueError):
    """An argument, a setting or a file cannot be used. Nothing was touched."""

    code = "invalid_input"


class UnsupportedStoreError(InvalidInputError, TypeError):
    """Quietus cannot govern this client."""

    code = "unsupported_store"


class NotFoundError(QuietusError, LookupError):
    code = "not_found"


class StoreFailedError(QuietusError):
    """A call that Quietus made to a store failed. An erasure never raises this: it signs it."""

    code = "store_failed"


class SubjectForgottenError(QuietusError):
    """The write is for someone who was erased. It never reached the store."""

    code = "subject_forgotten"

    def __init__(self, at: datetime, certificate_id: str | None, of_scope: bool = False) -> None:
        super().__init__(at, certificate_id, *[True] * of_scope)
        self.of_scope = of_scope
        """It is the write's session, agent, app or organisation that was erased, and not its user."""
        self.at = at
        self.certificate_id = certificate_id
        """None while the erasure is under way."""

    def __str__(self) -> str:
        when = f"{self.at:%Y-%m-%d %H:%M} UTC"
        state = (
            f"was forgotten on {when}, under receipt {self.certificate_id}"
            if self.certificate_id
            else f"is being forgotten, since {when}"
        )
        if self.of_scope:
            return f"a scope of this write {state}. Write in another, or readmit that one with its `scope`"
        return f"this subject {state}. If the person has come back, call readmit() or run `quietus readmit`"


class LegalHoldError(QuietusError):
    """A legal hold keeps this data. Nothing was deleted or overwritten."""

    code = "legal_hold"


class SubjectRestrictedError(QuietusError):
    """The call would use or change data that is restricted. Nothing was changed, and none was returned."""

    code = "subject_restricted"


class ManifestChangedError(QuietusError):
    """The subject's data is not what the dry run showed. Nothing was deleted."""

    code = "manifest_changed"


class MemoryChangedError(QuietusError):
    """The memory's text is not the one that the caller saw. Nothing was changed."""

    code = "memory_changed"


class StoreRebuildingError(QuietusError):
    """The store's rows are being rewritten. The call never reached it, and can be made again."""

    code = "store_rebuilding"

    def __str__(self) -> str:
        return (
            f"a scrub is rebuilding the store {self.args[0]}, or its rows are being sealed or unsealed, "
            "so this call was not sent: try again shortly"
        )


class SealedStoreError(InvalidInputError):
    """The store is sealed, and this client or this call cannot work on it. Nothing was touched."""

    code = "sealed_store"


class UnreadableRowError(StoreFailedError):
    """A sealed row fails to open, and no erasure has destroyed its key. The message names the row."""

    code = "unreadable_row"
