from dataclasses import replace

import pytest

from kit.sumdb import accepts_certificate, accepts_checkpoint, accepts_consistency
from quietus.ledger import Ledger, NotGenuineError
from quietus.ledger.tlog.proof import Proof

pytestmark = pytest.mark.slow


def certify(ledger, count):
    return [
        ledger.commit(lambda log: log.certify("receipt", verdict="unknown", store="mémoire"))
        for _ in range(count)
    ]


def test_go_accepts_every_checkpoint_and_certificate(ledger):
    assert accepts_checkpoint(ledger.verifier_key, ledger.checkpoint())
    for proof in certify(ledger, 18):
        assert accepts_checkpoint(ledger.verifier_key, proof.checkpoint)
        assert accepts_certificate(ledger.verifier_key, str(proof))


def test_go_accepts_every_consistency_proof(ledger):
    notes = [proof.checkpoint for proof in certify(ledger, 11)]
    for size, new in enumerate(notes, 1):
        for old_size, old in enumerate(notes[:size], 1):
            hashes = ledger.consistency_proof(old_size, size)
            assert accepts_consistency(ledger.verifier_key, old, new, hashes)


ALTERATIONS = {
    "verdict": lambda proof: replace(proof, body=proof.body.replace(b"unknown", b"verified")),
    "index": lambda proof: replace(proof, index=proof.index - 1),
    "path": lambda proof: replace(proof, path=proof.path[::-1]),
    "short path": lambda proof: replace(proof, path=proof.path[1:]),
    "size": lambda proof: replace(proof, checkpoint=proof.checkpoint.replace("\n7\n", "\n8\n")),
    "no signature": lambda proof: str(proof).partition("—")[0],
    "cut": lambda proof: str(proof)[:-1],
}


@pytest.mark.parametrize("alter", ALTERATIONS.values(), ids=ALTERATIONS)
def test_go_and_quietus_both_refuse_an_altered_certificate(ledger, alter):
    altered = str(alter(certify(ledger, 7)[-1]))
    assert not accepts_certificate(ledger.verifier_key, altered)
    with pytest.raises(NotGenuineError):
        Proof.parse(altered).verify(ledger.trusted)


def test_go_refuses_an_altered_checkpoint_and_another_ledgers(ledger, tmp_path):
    [proof] = certify(ledger, 1)
    assert not accepts_checkpoint(ledger.verifier_key, proof.checkpoint.replace("\n1\n", "\n2\n"))
    other = Ledger(tmp_path / "other").verifier_key
    assert not accepts_checkpoint(other, proof.checkpoint)
    assert not accepts_certificate(other, str(proof))


def test_go_refuses_an_altered_consistency_proof(ledger):
    notes = [proof.checkpoint for proof in certify(ledger, 7)]
    hashes = ledger.consistency_proof(3, 7)
    for altered in (hashes[1:], hashes[::-1], [bytes(32), *hashes[1:]], ledger.consistency_proof(2, 7)):
        assert not accepts_consistency(ledger.verifier_key, notes[2], notes[6], altered)
