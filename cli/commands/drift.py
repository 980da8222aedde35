"""`baseline` and `drift`."""

from typing import Annotated

from typer import Option, Typer

from ...governance.drift.baseline import Coverage
from ...governance.validation import DEFAULT_TIMEOUT
from ..command import Target, command
from ..options import TimeoutOption
from ..output import Output, styled
from ..status import Status

commands = Typer()

_Subjects = Annotated[
    list[str] | None, Option("--subject", metavar="ID", help="Read only this person. Repeatable.")
]
_SCOPES = {
    "everyone": "everyone that it lists",
    "known": "only the subjects that the ledger knows, as it cannot list its own. Name others with --subject",
    "named": "only the subjects named",
}
_RESULTS = {
    "no_drift": (Status.OK, "no drift found in what was compared", "green"),
    "cannot_tell": (Status.UNKNOWN, "cannot tell", "yellow"),
    "drift": (Status.REFUSED, "drift", "red"),
}


@command(commands)
def baseline(
    out: Output, target: Target, subjects: _Subjects = None, timeout: TimeoutOption = DEFAULT_TIMEOUT
) -> None:
    """Record what each store holds now."""
    with target.with_stores() as governor:
        with out.progress("Reading the stores"):
            taken = governor.baseline(subjects or (), timeout=timeout)
        out.status = Status.OK if taken.complete else Status.UNKNOWN
        out.document(taken.to_dict())
        out.line(styled("Baseline recorded." if taken.complete else "The baseline is incomplete.", "bold"))
        for coverage in taken.stores:
            _show_coverage(out, coverage)
        if taken.erased:
            out.line(f"! Erased subjects with data, left out: {taken.erased}. Run `quietus recheck`.")


@command(commands)
def drift(
    out: Output, target: Target, subjects: _Subjects = None, timeout: TimeoutOption = DEFAULT_TIMEOUT
) -> None:
    """Report what was added, changed or removed without Quietus."""
    with target.with_stores() as governor:
        with out.progress("Reading the stores"):
            found = governor.drift(subjects or (), timeout=timeout)
        out.status, words, colour = _RESULTS[found.result]
        out.document(found.to_dict())
        out.line(styled("Result: ", "bold"), styled(words, colour))
        for store in found.stores:
            _show_coverage(out, store.coverage)
            rows = [
                (d.change, d.subject_id, d.object_id, f"cannot tell: {d.reason}" if d.reason else "yes")
                for d in store.drift + store.cannot_tell
            ]
            if rows:
                out.table(["change", "subject", "object", "drift"], rows)
            if store.text_never_seen:
                out.line(
                    f"Cannot tell whether the text of {store.text_never_seen} was changed: "
                    "no baseline has seen it as stored."
                )


def _show_coverage(out: Output, coverage: Coverage) -> None:
    out.line()
    out.line(styled(f"Store {coverage.name}", "bold"), f": {_SCOPES[coverage.scope]}.")
    out.line(f"Subjects: {coverage.subjects}. Objects: {coverage.objects}, in {', '.join(coverage.classes)}.")
    for problem in coverage.problems:
        out.line(styled("! Not read in full: ", "bold"), problem)
