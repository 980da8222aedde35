"""`anchor`: publishing the checkpoint outside the ledger."""

from typing import Annotated

from pydantic import ValidationError
from typer import Option, Typer

from ...governance import InvalidInputError
from ...governance.anchors.publish import Publisher
from ...governance.config.model import AnchorSettings, problems
from ...ledger import QuietusError
from ..command import Target, command
from ..options import TsaCertOption
from ..output import Output
from ..status import Status

commands = Typer()


@command(commands)
def anchor(
    out: Output,
    target: Target,
    folder: Annotated[
        str | None, Option("--out", metavar="DIR", help="Default: each of the config's [[anchors]].")
    ] = None,
    tsa_url: Annotated[str | None, Option(metavar="URL", help="An RFC 3161 time-stamp authority.")] = None,
    tsa_cert: TsaCertOption = None,
) -> None:
    """Publish the checkpoint to a folder, with a time stamp if asked."""
    deployment = target.deployment
    if not (places := _from_flags(folder, tsa_url, tsa_cert) or deployment.config.anchors):
        raise InvalidInputError("say where to: pass --out DIR, or add [[anchors]] to quietus.toml")
    results: list[dict[str, object]] = []
    with target.ledger_only() as governor:
        for place in places:
            try:
                made, new = Publisher(governor.ledger, place).publish()
            except QuietusError as error:  # One place's failure holds up no other.
                out.status = max(out.status, Status.of_error(error))
                out.note(f"quietus: {error}")
                failure = {"code": error.code, "message": str(error)}
                results.append({"folder": place.folder, "error": failure})
                continue
            results.append({"folder": place.folder, "new": new, **made.to_dict()})
            stamp = f" Time stamp: {made.stamped_at:%Y-%m-%d %H:%M:%S} UTC." if made.stamped_at else ""
            out.line(
                "Wrote " if new else "Nothing new since ", made.file, f". Entries: {made.size:,}.", stamp
            )
    out.document(results)


def _from_flags(folder: str | None, tsa_url: str | None, tsa_cert: str | None) -> list[AnchorSettings]:
    if folder is None:
        if (tsa_url, tsa_cert) != (None, None):
            raise InvalidInputError(
                "a time-stamp authority stores nothing: pass --out DIR to keep its time stamps"
            )
        return []
    try:
        return [AnchorSettings.model_validate({"folder": folder, "tsa_url": tsa_url, "tsa_cert": tsa_cert})]
    except ValidationError as error:
        raise InvalidInputError(problems(error).removeprefix("stores: ")) from None
