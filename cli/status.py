"""Exit statuses. Scripts rely on them, so 0 never stands for less than a proof."""

from enum import IntEnum

from ..governance import InvalidInputError, InvalidSubjectError, NotFoundError, Receipt, Verdict


class Status(IntEnum):
    OK = 0
    REFUSED = 1
    BAD_INPUT = 2
    UNKNOWN = 3
    STILL_PRESENT = 4
    NO_PROOF = 5

    @classmethod
    def of_verdict(cls, verdict: Verdict) -> "Status":
        return {
            Verdict.VERIFIED: cls.OK,
            Verdict.UNKNOWN: cls.UNKNOWN,
            Verdict.STILL_PRESENT: cls.STILL_PRESENT,
        }[verdict]

    @classmethod
    def of_receipt(cls, receipt: Receipt) -> "Status":
        if receipt.verdict is Verdict.VERIFIED and not (receipt.complete and receipt.data_found):
            return cls.NO_PROOF
        return cls.of_verdict(receipt.verdict)

    @classmethod
    def of_chosen_memories(cls, receipt: Receipt) -> "Status":
        """Such a receipt is never `complete`, since the person keeps the rest."""
        return cls.of_verdict(receipt.verdict) or (cls.OK if receipt.data_found else cls.NO_PROOF)

    @classmethod
    def of_error(cls, error: Exception) -> "Status":
        bad_input = isinstance(error, InvalidInputError | InvalidSubjectError | NotFoundError)
        return cls.BAD_INPUT if bad_input else cls.REFUSED
