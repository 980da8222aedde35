import json
from base64 import b64decode
from datetime import datetime

import pytest
import rfc8785
from hypothesis import given
from hypothesis import strategies as st

from kit import needs
from quietus.ledger import NotGenuineError
from quietus.ledger.tlog.checkpoint import Checkpoint
from quietus.ledger.tlog.entry import Entry, canonical, require_canonical, timestamp
from quietus.ledger.tlog.note import Signer, VerifierKey, open_note, to_base64
from quietus.ledger.tlog.proof import Proof
from quietus.ledger.tlog.tree import (
    EMPTY_ROOT,
    Frontier,
    consistency_proof,
    inclusion_proof,
    is_consistent,
    is_included,
    leaf_hash,
)

OURS, THEIRS = Signer("log.example/ours", bytes(32)), Signer("log.example/theirs", bytes([1] * 32))


def vectors(name):
    cases = [json.loads(line) for line in needs.shared(f"vectors/{name}.jsonl").read_text().splitlines()]
    assert len(cases) == 98
    return [(case, [b64decode(node) for node in case["proof"] or ()]) for case in cases]


def test_every_published_inclusion_proof_comes_out_right():
    for case, proof in vectors("merkle-inclusion"):
        leaf, root = b64decode(case["leafHash"]), b64decode(case["root"])
        assert is_included(leaf, case["leafIdx"], case["treeSize"], proof, root) != case["wantErr"], case


def test_every_published_consistency_proof_comes_out_right():
    for case, proof in vectors("merkle-consistency"):
        roots = b64decode(case["root1"]), b64decode(case["root2"])
        assert is_consistent(case["size1"], case["size2"], proof, *roots) != case["wantErr"], case


def test_every_proof_in_a_growing_tree_verifies():
    tree, stored, roots = Frontier(), [], [EMPTY_ROOT]

    def node(level, position):
        return stored[((position + 1) << level) - 1][level * 32 :][:32]

    for size in range(1, 40):
        stored.append(tree.append(leaf_hash(bytes([size]))))
        roots.append(tree.root())
        assert Frontier.load(size, node).root() == tree.root()
        for index in range(size):
            assert is_included(node(0, index), index, size, inclusion_proof(index, size, node), tree.root())
            old = index + 1
            assert is_consistent(old, size, consistency_proof(old, size, node), roots[old], tree.root())


def test_the_published_signed_note_opens():
    example = json.loads(needs.shared("vectors/signed-note.json").read_bytes())
    key = VerifierKey.parse(example["vkey"])
    assert str(key) == example["vkey"]
    assert open_note(example["note"], [key]) == ("This is an example message.\n", [key])


def test_a_strangers_signature_is_ignored_and_never_enough():
    cosigned = OURS.sign("text\n") + THEIRS.sign("text\n").removeprefix("text\n\n")
    assert open_note(cosigned, [OURS.key]) == ("text\n", [OURS.key])
    with pytest.raises(NotGenuineError, match="another ledger"):
        open_note(THEIRS.sign("text\n"), [OURS.key])


@pytest.mark.parametrize(
    "vkey",
    ["", "name", str(OURS.key)[:-1], str(OURS.key).replace("ours", "mine"), "\ud800" + str(OURS.key)],
    ids=["empty", "name only", "cut", "renamed", "not text"],
)
def test_a_malformed_verifier_key_is_refused(vkey):
    with pytest.raises(NotGenuineError):
        VerifierKey.parse(vkey)


@pytest.mark.parametrize(
    "text",
    [
        "log.example/theirs\n1\n{root}\n",
        "log.example/ours\n01\n{root}\n",
        "log.example/ours\n-1\n{root}\n",
        "log.example/ours\n1\nAAAA\n",
        "log.example/ours\n1\n",
        "log.example/ours\n1\n{root}\n\a\n",
    ],
)
def test_a_signed_note_that_is_not_this_logs_checkpoint_is_refused(text):
    with pytest.raises(NotGenuineError):
        Checkpoint.open(OURS.sign(text.format(root=to_base64(EMPTY_ROOT))), [OURS.key])


def test_no_cut_or_edit_of_a_certificate_verifies(ledger, append):
    for _ in range(3):
        append()
    text = str(ledger.commit(lambda log: log.certify("receipt", verdict="unknown")))
    assert Proof.parse(text).verify(ledger.trusted)["verdict"] == "unknown"
    for at in range(len(text)):
        edits = {text[:at] + new + text[at + 1 :] for new in ("", "A", "0", "\n", " ", "é", "\ud800")}
        for altered in (edits | {text[:at]}) - {text}:
            with pytest.raises(NotGenuineError):
                Proof.parse(altered).verify(ledger.trusted)


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers(1 - 2**53, 2**53 - 1) | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(st.characters(codec="ascii")), inner),
        max_leaves=15,
    )
)
def test_an_entry_is_spelt_as_rfc_8785_spells_it(value):
    require_canonical(value)
    assert canonical(value) == rfc8785.dumps(value)


def test_every_character_is_escaped_as_rfc_8785_escapes_it():
    text = "".join(chr(code) for code in range(0x10400) if not 0xD800 <= code < 0xE000)
    assert canonical(text) == rfc8785.dumps(text)


@pytest.mark.parametrize("value", [1.0, float("nan"), 2**53, {"\U0001f600": 1, "\uffff": 2}, [{"a": 1e21}]])
def test_a_value_outside_the_canonical_subset_never_enters_the_log(ledger, append, value):
    with pytest.raises(TypeError):
        append(value=value)
    assert not list(ledger.entries())


@pytest.mark.parametrize("body", [b"", b"[]", b'{"v":1}', b"\xff", b'{"at":"","type":"write","v":2}'])
def test_a_foreign_or_newer_entry_is_refused(body):
    with pytest.raises(NotGenuineError):
        Entry.parse(0, body)


def test_a_time_in_any_zone_is_written_in_utc():
    assert timestamp(datetime.fromisoformat("2026-01-01T01:00:00+02:00")) == "2025-12-31T23:00:00.000Z"
