"""The pages for uploading a list of requests, and a map from emails to ids.

Between its upload and its import a list waits in the ledger. A link names the file and one mapping of it,
so Back shows the reading that it showed before, and Import takes only the reading on its own page.
"""

import json
from itertools import islice

from fastapi import Response
from starlette.datastructures import UploadFile

from ...governance import InvalidInputError
from ...governance.requests.intake.cells import shown
from ...governance.requests.intake.columns import labels
from ...governance.requests.intake.kept import KeptMappings, mapping_name
from ...governance.requests.intake.lists import TEMPLATE, import_list, read_requests
from ...governance.requests.intake.mapping import MEANINGS, ListMapping
from ...governance.requests.intake.maps import map_resolver
from ...governance.requests.intake.reader import request_table
from ...governance.requests.intake.report import counted
from ...governance.requests.intake.tables import ListError, Table, require_size
from ...governance.requests.intake.uploads import Upload, Uploads
from ...ledger import QuietusError
from .pages import Pages, Problem, Visit, download
from .words import plain

_SETTINGS = ("regulation", "date_order", "encoding", "sheet")
_EXAMPLES, _EXAMPLE_LENGTH, _MAP_FAULTS = 3, 40, 10
_GONE = "That list is no longer here, since an upload is kept for only an hour. Upload it again."

pages = Pages()


@pages.get("/upload")
def upload_form(visit: Visit) -> Response:
    return visit.show("upload", kept=list(KeptMappings(visit.governor.ledger).all()))


@pages.get("/upload/template.csv")
def template(visit: Visit) -> Response:
    return download("requests.csv", TEMPLATE.encode("utf-8-sig"), "text/csv")


@pages.post("/upload", form="/upload")
def upload(visit: Visit) -> Response:
    uploads, name = Uploads(visit.governor.ledger), visit.text("mapping")
    mapping = KeptMappings(visit.governor.ledger).get(name) if name else ListMapping()
    key = uploads.add(*_sent(visit, "list"))
    return visit.go("/upload/review", upload=key, draft=uploads.draft(key, mapping), keep=name)


@pages.get("/upload/review")
def review(visit: Visit) -> Response:
    if not (file := _waiting(visit)):
        return _no_longer_waiting(visit)
    state = {name: visit.handed_on[name] for name in ("upload", "draft")}
    page = {"file": file, "action": visit.link("/upload/review", **state), "meanings": MEANINGS}
    try:
        table = request_table(file.data, file.filename, file.mapping)
    except InvalidInputError as error:
        visit.problem = Problem.of(error)
        return visit.show("upload_review", reading=None, **page)
    reading, _ = read_requests(visit.governor.requests, table, file.mapping)
    return visit.show("upload_review", reading=reading, examples=_examples(table), **page)


@pages.post("/upload/review", form="/upload")
def answer_review(visit: Visit) -> Response:
    if not (file := _waiting(visit)):
        return _no_longer_waiting(visit)
    uploads, key = Uploads(visit.governor.ledger), visit.handed_on["upload"]
    if visit.text("step") == "discard":
        return visit.go("/requests", notice=uploads.finish(key, "The list was discarded."))
    state = {"upload": key, "draft": visit.handed_on["draft"], "keep": visit.text("keep")}
    try:
        mapping = _corrected(visit, file.mapping)
        if visit.text("step") == "import" and mapping == file.mapping:
            return visit.go("/requests", notice=uploads.finish(key, _import(visit, file)))
        state["draft"] = uploads.draft(key, mapping)
    except ListError:
        return visit.go("/upload/review", **state)
    except QuietusError as error:
        return visit.go("/upload/review", **state, problem=Problem.of(error))
    notice = "The list was read again with your changes. Nothing is imported yet."
    return visit.go("/upload/review", **state, notice=notice if mapping != file.mapping else None)


@pages.post("/upload/remove-mapping", form="/upload")
def remove_mapping(visit: Visit) -> Response:
    KeptMappings(visit.governor.ledger).remove(visit.text("name"))
    return visit.go("/upload", notice="The mapping is removed.")


@pages.get("/map")
def map_form(visit: Visit) -> Response:
    return visit.show("upload_map")


@pages.post("/map", form="/map")
def upload_map(visit: Visit) -> Response:
    filename, data = _sent(visit, "map")
    try:
        resolver = map_resolver(data, filename, encoding=visit.text("encoding") or None)
    except ListError as error:
        lines = [f"Line {line}: {plain(problem)}" for line, problem in error.rows[:_MAP_FAULTS]]
        more = [f"And {len(error.rows) - _MAP_FAULTS:,} more."] if error.rows[_MAP_FAULTS:] else []
        message = "\n".join(["The map was not used. Put this right and upload it again.", *lines, *more])
        return visit.go("/map", problem=Problem.of(error)._replace(message=message))
    found = visit.governor.requests.match_emails(resolver)
    notice = f"The map was applied: {counted(found.matched, 'request')} matched, {found.unmatched:,} not."
    return visit.go("/requests", notice=notice)


def _sent(visit: Visit, name: str) -> tuple[str, bytes]:
    if not isinstance(sent := visit.fields.get(name), UploadFile) or not sent.filename:
        raise InvalidInputError("choose a file")
    return sent.filename, require_size(sent.file.read())


def _waiting(visit: Visit) -> Upload | None:
    handed_on = visit.handed_on
    return Uploads(visit.governor.ledger).get(handed_on.get("upload", ""), handed_on.get("draft", ""))


def _no_longer_waiting(visit: Visit) -> Response:
    if outcome := Uploads(visit.governor.ledger).outcome(visit.handed_on.get("upload", "")):
        return visit.go("/requests", notice=outcome)
    return visit.go("/upload", notice=_GONE)


def _corrected(visit: Visit, mapping: ListMapping) -> ListMapping:
    """Return the mapping with the form's changes. A choice that was left alone is sent empty."""
    columns, dismissed, values = dict[str, str](), dict[str, str](), list[tuple[str, str, str]]()
    for name in visit.fields:
        match _choice(visit.text(name)) if name.startswith("choice-") else None:
            case ["column", str(heading), str(field)]:
                columns[heading] = field
            case ["dismiss", str(heading), str(field)]:
                dismissed[heading] = field
            case ["value", str(heading), str(field), str(value), str(meaning)]:
                mapping = mapping.with_columns({heading: field})
                values.append((heading, value, meaning))
    mapping = mapping.with_values(values).with_columns(dismissed).with_columns(columns, dismiss=False)
    return mapping.changed(
        **{name: visit.text(name).strip() or None for name in _SETTINGS if name in visit.fields}
    )


def _choice(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _import(visit: Visit, file: Upload) -> str:
    """Import the file, and return a notice of what that did."""
    name = visit.text("keep").strip() and mapping_name(visit.text("keep"))
    done = import_list(visit.governor.requests, file.data, file.filename, mapping=file.mapping)
    if name:
        KeptMappings(visit.governor.ledger).keep(name, done.reading.mapping)
    return f"Imported: {done.new:,} new, {done.known:,} already known. The list had {done.reading.summary}"


def _examples(table: Table) -> dict[str, list[str]]:
    """Return the first few values of each column, to recognise it by."""
    examples = {}
    for at, label in enumerate(labels(table.header)):
        cells = (cell for _, row in islice(table.rows, 50) for cell in row[at : at + 1] if cell)
        examples[label] = list(dict.fromkeys(shown(cell)[:_EXAMPLE_LENGTH] for cell in cells))[:_EXAMPLES]
    return examples
