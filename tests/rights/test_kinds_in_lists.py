"""The further kinds of request in uploaded lists. What may ask for less is never a whole erasure."""

from contextlib import closing
from datetime import date

import pytest

from quietus.governance import Governor, ListMapping, import_list, preview_list
from quietus.governance.requests.intake.mapping import MEANINGS
from quietus.governance.requests.intake.tables import ListError
from quietus.governance.requests.model import RequestKind
from quietus.ledger import Ledger

WORDINGS = {
    "restriction": "Restriction of processing|Art. 18|Einschränkung der Verarbeitung"
    "|Limit the use of my sensitive personal information",
    "correction": "Rectification (Art. 16)|Correct inaccurate data|Berichtigung",
    "memories": "Partial erasure|Erasure (Art. 17) - partial|Teillöschung|Effacement partiel"
    "|Delete some memories",
    "mentions": "Remove mentions of me|Mentions in other people's memories|Redaction",
    "scope": "Session erasure|Delete agent",
    "reads": "Who read my data?|Access log|Zugriffsprotokoll",
    None: "Lift restriction|Remove restriction|Erasure and restriction|Partial access|Delete my memories"
    "|Delete chat history|Partial erasure withdrawn",
}
LESS_THAN_ALL = [
    "Partial erasure",
    "Delete my memories",
    "Delete chat history",
    "Forget what I said about my health",
    "Delete everything except invoices",
    "Delete only marketing data",
    "Remove mentions",
    "Session deletion",
]


@pytest.fixture(scope="module")
def reader():
    with closing(Ledger()) as ledger:
        desk = Governor(ledger=ledger).requests
        yield lambda text, *typed: preview_list(desk, text.encode(), "list.csv", mapping=mapping(*typed))


def mapping(columns=(), values=()):
    return ListMapping().with_typed(columns, values)


def row(**cells):
    return f"user_id,received,{','.join(cells)}\nu1,2026-01-05,{','.join(cells.values())}\n"


def test_each_kind_is_read_by_its_name_and_by_the_words_that_people_type(reader):
    assert MEANINGS["kind"] == (*RequestKind, "skip")
    named = [(kind, kind) for kind in RequestKind]
    for kind, wording in named + [(k, each) for k, texts in WORDINGS.items() for each in texts.split("|")]:
        [value] = reader(row(kind=wording)).columns[-1].values
        assert value.meaning == kind, wording


def test_what_may_ask_for_less_never_becomes_a_whole_erasure(reader):
    for words in LESS_THAN_ALL:
        assert not reader(row(kind=words)).erasures, words
        assert not reader(row(kind=words), [], [f"kind:{words}=erasure"]).erasures, words
        assert reader(row(kind=words), ["kind=ignore"]).problems, words
        assert reader(row(notes=words)).problems, words
        assert reader(row(kind="erasure", notes=words)).problems, words
        assert not reader(row(kind=words), [], [f"kind:{words}=memories"]).problems, words


def test_a_column_about_the_extent_stops_an_erasure_that_it_may_limit(reader):
    for whole in "All data", "Full", "", "GDPR":
        assert not reader(row(Scope=whole)).problems, whole
    assert "may limit the erasure" in reader(row(Scope="Marketing")).problems[0].problem
    assert not reader(row(Scope="Marketing"), ["Scope=ignore"]).problems
    assert not reader(row(kind="access", Scope="Marketing")).problems


def test_a_row_that_names_a_scope_is_never_a_persons_erasure(reader):
    assert reader(row(Scope="Run ID")).others == {"scope": 1}
    assert reader(row(Scope="run_id"), ["Scope=ignore"]).problems
    assert reader(row(kind="erasure", Level="run_id")).problems
    assert not reader(row(kind="erasure", Level="run_id"), ["Level=scope"]).erasures
    assert "needs its scope" in reader(row(kind="Delete session")).problems[0].problem
    assert "can only be erased" in reader(row(kind="access", scope="run_id")).problems[0].problem


def test_a_list_of_every_kind_is_entered_with_its_deadlines(tmp_path):
    lines = [f"R-{kind},u1,2026-01-02,CCPA,{kind},{'run_id' * (kind == 'scope')}" for kind in RequestKind]
    data = "\n".join(["reference,subject_id,received,regulation,kind,scope", *lines]).encode()
    with Governor(tmp_path / "ledger") as governor:
        desk = governor.requests
        with pytest.raises(ListError, match="the scope must be"):
            import_list(desk, data + b"\nR-9,u1,2026-01-02,CCPA,erasure,Marketing", "list.csv")
        done = import_list(desk, data, "list.csv")
        assert done.reading.summary.startswith("8 rows: 1 erasure, 1 access request, 1 restriction request")
        assert "not yet read" not in done.reading.summary
        assert import_list(desk, data, "list.csv", mapping=done.reading.mapping).known == 8
        dues = {each.kind: each.due for each in desk.list()}
        assert dues.pop("restriction") == date(2026, 1, 23)
        assert set(dues.values()) == {date(2026, 2, 16)}
        assert desk.get("R-scope").scope == "run_id"
