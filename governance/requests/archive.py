"""Many requests' certificates as one zip archive, laid out as the output folder is."""

import io
import stat
import time
from collections.abc import Iterable
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from ...ledger import Ledger
from ..receipts.printing import Issuer
from .model import Request, RequestStatus
from .papers import SUMMARY, Papers, Summary, without_papers


def archive(ledger: Ledger, requests: Iterable[Request], issuer: Issuer | None) -> bytes:
    """Return the archive. It has no exports, of which Quietus keeps no copy."""
    summary, file = Summary(), io.BytesIO()
    with ZipFile(file, "w") as zipped:
        for request in requests:
            every = Papers.all_of(ledger, request, issuer)
            for papers in every:
                for suffix, text in papers.texts.items():
                    _add(zipped, f"{papers.name}{suffix}", text)
            if every:
                summary.add(request, f"{every[-1].name}.json", every[-1].note)
            elif request.kind.is_delivered and request.status is RequestStatus.DONE:
                summary.add(request, "", "its export is not in this archive")
            else:
                summary.add(request, "", without_papers(request))
        _add(zipped, SUMMARY, summary.text())
    return file.getvalue()


def _add(zipped: ZipFile, name: str, text: str) -> None:
    member = ZipInfo(name, time.localtime()[:6])
    member.external_attr = (stat.S_IFREG | 0o600) << 16
    zipped.writestr(member, text.encode(errors="backslashreplace"), ZIP_DEFLATED)
