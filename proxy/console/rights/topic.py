"""Whom a page is about: the person of a request, or one whose id was typed.

The same page serves both. Under a request, its form goes to the desk, so that the request's status follows.
"""

import json
import secrets
from collections.abc import Callable
from functools import partial, wraps

from fastapi import Response

from ....governance import ManifestChangedError, Receipt
from ....governance.erasure.idempotency import ReceiptSupersededError, once
from ....governance.mentions.scan import SCAN_TIMEOUT
from ....governance.requests.answers import Answer
from ....governance.requests.model import RequestKind
from ....governance.state.lease import Lease
from ..pages import Page, Visit, redirect
from ..words import OBSTACLES


class Topic:
    def __init__(self, visit: Visit) -> None:
        self._visit, reference = visit, visit.text("reference")
        self.request = visit.governor.requests.get(reference) if reference else None
        typed = (
            visit.text("subject_id") if visit.request.method == "POST" else visit.handed_on.get("subject_id")
        )
        self.ids = self.request.subject_ids if self.request else (typed,) if typed else ()
        self.store = visit.text("store") or None
        self.who = {"reference": reference} if self.request else {"subject_id": typed or ""}
        self.fields = {**self.who, "store": self.store or ""}
        """What a form or a link needs, to be about the same."""

    @property
    def answer_fields(self) -> dict[str, object]:
        """The fields of a form that leads to `answer`."""
        if self.request:
            return {**self.fields, "receipts": len(self.request.receipts)}
        return {**self.fields, "form_id": secrets.token_hex(16)}

    @property
    def can_be_acted_on(self) -> bool:
        if not self.request:
            return bool(self.ids)
        needs_no_id = self.request.kind is RequestKind.MENTIONS
        return not self.request.status.closed and (bool(self.ids) or needs_no_id)

    def answer(self, at_desk: Callable[[str], Answer], directly: Callable[[str, str], Receipt]) -> Response:
        """Call `at_desk` with the reference, or `directly` with the id and who asks, and show the result.

        However often one form is sent, it acts once.
        """
        return self._at_desk(self.request.reference, at_desk) if self.request else self._directly(directly)

    def _at_desk(self, reference: str, act: Callable[[str], Answer]) -> Response:
        visit = self._visit
        with Lease(visit.governor.ledger, "console answer").held():
            if str(len(visit.governor.requests.get(reference).receipts)) != visit.text("receipts"):
                notice = "This request has had an answer since you opened that page. Its receipt is below."
                return visit.go("/request", reference=reference, notice=notice)
            answer = act(reference)
        if answer.obstacle and not answer.receipt:
            notice = f"Nothing was changed. {OBSTACLES[answer.obstacle]}"
            return visit.go("/request", reference=reference, notice=notice)
        return redirect("/request", reference=reference)

    def _directly(self, act: Callable[[str, str], Receipt]) -> Response:
        visit, subject = self._visit, self.ids[0]
        key = json.dumps(["console", visit.request.url.path, visit.named("")], sort_keys=True)
        step = partial(act, subject, visit.actor or "console")
        try:
            receipt, _ = once(visit.governor.ledger, key, subject, {}, SCAN_TIMEOUT, step)
        except ReceiptSupersededError:
            raise ManifestChangedError("this form was sent before, so nothing more was changed") from None
        return redirect("/receipt", id=receipt.certificate.certificate_id)


def about_someone(page: Callable[[Visit, Topic], Response]) -> Page:
    """Give a page its topic. If there is nobody to act on, or the request is closed, go where that shows."""

    @wraps(page)
    def with_topic(visit: Visit) -> Response:
        if (topic := Topic(visit)).can_be_acted_on:
            return page(visit, topic)
        return (
            redirect("/request", reference=topic.request.reference) if topic.request else redirect("/person")
        )

    return with_topic
