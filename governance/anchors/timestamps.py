"""RFC 3161 time stamps. None counts until its signature, certificate chain and imprint are checked.

The authority is sent a hash and a nonce, and nothing else. Its library is an extra, and
X.509 is slow to load, so both are imported when used.
"""

from datetime import datetime
from importlib.util import find_spec
from pathlib import Path

import httpx

from ...adapters.calls import error_class
from ...ledger import NotGenuineError, QuietusError
from ..errors import InvalidInputError

MAX_BYTES = 1_000_000
_TIMEOUT = 10
_UNCHAINED = (
    "its signature is bad, or has no valid chain to the given certificates, "
    "which must include the authority's root"
)


class TimeStampFailedError(QuietusError):
    code = "time_stamp_failed"


class Authority:
    """A time-stamp authority, known by a PEM file that holds its root certificate."""

    def __init__(self, certificates: str | Path) -> None:
        from cryptography import x509

        if not find_spec("rfc3161_client"):
            raise InvalidInputError("time stamps need another package: install Quietus with its `tsa` extra")
        try:
            with open(certificates, "rb") as file:
                self._roots = x509.load_pem_x509_certificates(file.read(MAX_BYTES))
        except OSError as error:
            raise InvalidInputError(f"{certificates} cannot be read: {error.strerror}") from None
        except ValueError:
            raise InvalidInputError(f"{certificates} holds no certificate in PEM form") from None

    def stamp(self, url: str, message: bytes) -> bytes:
        """Ask the authority to stamp the message, and return its checked DER response."""
        from rfc3161_client import TimestampRequestBuilder

        request = TimestampRequestBuilder(message, nonce=True, cert_req=True).build()
        response = _post(url, request.as_bytes())
        try:
            self.check(response, message, request.nonce)
        except NotGenuineError as error:
            raise TimeStampFailedError(f"the time-stamp authority's answer was refused: {error}") from None
        return response

    def check(self, response: bytes, message: bytes, nonce: int | None = None) -> datetime:
        """Return the time by which the message existed.

        The certificates must have been valid at that time.
        """
        from cryptography import x509
        from rfc3161_client import PKIStatus, VerificationError, VerifierBuilder, decode_timestamp_response

        verifier = VerifierBuilder(roots=self._roots, nonce=nonce).build()
        try:
            decoded = decode_timestamp_response(response)
            if decoded.status != PKIStatus.GRANTED:
                raise NotGenuineError(f"no time stamp was granted (status {decoded.status})")
            verifier.verify_message(decoded, message)
            return decoded.tst_info.gen_time
        except VerificationError as error:
            why = _UNCHAINED if str(error).startswith("Error while verifying certificates") else error
            raise NotGenuineError(f"the time stamp does not verify: {why}") from None
        except (ValueError, x509.InvalidVersion, x509.DuplicateExtension):
            raise NotGenuineError("it is not an RFC 3161 response") from None


def _post(url: str, query: bytes) -> bytes:
    headers, body = {"content-type": "application/timestamp-query"}, b""
    try:
        with httpx.stream("POST", url, content=query, headers=headers, timeout=_TIMEOUT) as reply:
            if reply.status_code != 200:
                raise TimeStampFailedError(f"the time-stamp authority answered {reply.status_code}")
            for chunk in reply.iter_bytes():
                if len(body := body + chunk) > MAX_BYTES:
                    raise TimeStampFailedError("the time-stamp authority's answer is too large")
    except httpx.HTTPError as error:
        raise TimeStampFailedError(
            f"the time-stamp authority did not answer ({error_class(error)})"
        ) from None
    return body
