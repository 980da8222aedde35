"""The pages about one person, or one scope: erasure, readmission, timeline and holds. No URL shows an id."""

import json
import secrets
from contextlib import suppress

from fastapi import Response

from ...governance import InvalidInputError, LegalHoldError, ManifestChangedError, NotFoundError, Receipt
from ...governance.erasure.idempotency import ReceiptSupersededError, once
from ...governance.holds import NOBODY_FOUND
from ...governance.validation import DEFAULT_TIMEOUT
from .events import event_words, waiting_words
from .pages import Pages, Visit, redirect

pages = Pages()


def _about(visit: Visit) -> dict[str, str | None]:
    return {"subject_id": visit.text("subject_id"), "scope": visit.scope}


@pages.get("/erase")
def erase_form(visit: Visit) -> Response:
    return visit.show("erase", preview=None)


@pages.post("/erase/preview", form="/erase")
def ask_for_preview(visit: Visit) -> Response:
    visit.governor.store_set.ids(visit.subject, visit.lines("aliases"))
    return visit.go("/erase/preview", **_about(visit), aliases=visit.text("aliases"))


@pages.get("/erase/preview")
def preview(visit: Visit) -> Response:
    if not visit.handed_on.get("subject_id"):
        return erase_form(visit)
    visit.fields = visit.handed_on
    found = visit.governor.forget(visit.subject, aliases=visit.lines("aliases"), dry_run=True)
    return visit.show("erase", preview=found, form_id=secrets.token_hex(16))


@pages.post("/erase", form="/erase/preview")
def erase(visit: Visit) -> Response:
    """Erase as previewed. However often one form is sent, it leads to the same receipt."""
    if not (manifest := visit.text("manifest")):
        raise InvalidInputError("preview the erasure first")
    governor = visit.governor
    subject, *aliases = governor.store_set.ids(visit.subject, visit.lines("aliases"))
    derived = bool(visit.text("derived"))

    def forget() -> Receipt:
        asker = visit.actor or "console"
        return governor.forget(
            subject, aliases=aliases, requested_by=asker, expected_manifest=manifest, derived=derived
        )

    key = json.dumps(["console", visit.text("form_id"), manifest, subject, aliases, derived])
    try:
        receipt, _ = once(governor.ledger, key, subject, {}, DEFAULT_TIMEOUT, forget)
    except (ManifestChangedError, ReceiptSupersededError):
        raise ManifestChangedError(
            "the data has changed since your preview, so nothing was erased. This is what is there now"
        ) from None
    except LegalHoldError:
        whose = "some of this" if visit.scope else "this person's"
        raise LegalHoldError(f"a legal hold keeps {whose} data, so nothing was erased") from None
    return redirect("/receipt", id=receipt.certificate.certificate_id)


@pages.get("/readmit")
def readmit_form(visit: Visit) -> Response:
    return visit.show("readmit")


@pages.post("/readmit", form="/readmit")
def readmit(visit: Visit) -> Response:
    subject = visit.subject
    visit.governor.readmit(subject)
    types = [each.type for each in visit.governor.timeline(subject) if each.type in ("fence", "readmission")]
    if types[-1:] != ["readmission"]:
        raise NotFoundError("nobody with this id is erased, so there is nothing to readmit")
    return visit.go("/timeline", **_about(visit), notice="Readmitted. New data can be saved for them.")


@pages.post("/timeline", form="/timeline")
def ask_for_timeline(visit: Visit) -> Response:
    visit.governor.store_set.ids(visit.subject)
    return visit.go("/timeline", **_about(visit))


@pages.get("/timeline")
def timeline(visit: Visit) -> Response:
    if visit.problem or not (subject := visit.handed_on.get("subject_id")):
        return visit.show("timeline", events=None)
    visit.fields = visit.handed_on
    events, subject = visit.governor.timeline(visit.subject), None if visit.scope else subject
    receipts = {
        each.id: visit.governor.receipt(each.id, subject if each.type == "receipt" else None)
        for each in events
        if each.type in ("receipt", "scope_erasure") and each.id
    }
    return visit.show("timeline", events=events, receipts=receipts, words=event_words, subject=subject)


@pages.get("/holds")
def holds(visit: Visit) -> Response:
    keeper, standing = visit.governor.holds, []
    for hold in keeper.list():
        with suppress(NotFoundError):  # Released a moment ago.
            standing.append(keeper.release(hold.id, dry_run=True))
    return visit.show("holds", holds=standing, words=waiting_words)


@pages.post("/holds", form="/holds")
def place_hold(visit: Visit) -> Response:
    subject, tag = visit.text("subject_id") or None, visit.text("tag") or None
    hold = visit.governor.holds.add(
        subject, tag=tag, reason=visit.text("reason"), repeat=False, scope=visit.scope
    )
    if hold.data_found is False:
        return visit.go("/holds", warning=NOBODY_FOUND)
    return visit.go("/holds", notice=f"The hold {hold.id} is in force.")


@pages.post("/holds/release", form="/holds")
def release_hold(visit: Visit) -> Response:
    try:
        hold = visit.governor.holds.release(visit.text("hold"))
    except NotFoundError:
        return visit.go("/holds", notice="That hold is no longer in force.")
    starts = "".join(f" This starts {waiting_words(each)}." for each in hold.starts or ())
    return visit.go("/holds", notice=f"The hold {hold.id} is released.{starts}")
