import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from quietus.adapters.mem0.sealing.cipher import Cipher, Unreadable, key_id_in

CIPHER, OTHER = (Cipher("0123456789abcdef", bytes([each]) * 32) for each in (1, 2))


@pytest.mark.parametrize("length", [1, 2, 7, 256, 257, 384, 1536])
def test_turning_keeps_every_distance_and_can_be_undone(length):
    vectors = np.random.default_rng(length).normal(size=(5, length))
    turned = np.array([CIPHER.turn(each) for each in vectors])
    assert turned @ turned.T == pytest.approx(vectors @ vectors.T)
    assert np.array(CIPHER.turn_back(turned)) == pytest.approx(vectors)
    if length > 100:
        assert abs(np.corrcoef(turned[0], OTHER.turn(vectors[0]))[0, 1]) < 0.3


@given(st.text(st.characters(exclude_categories=())))
def test_any_text_opens_under_its_own_key_and_in_its_own_row_alone(text):
    envelope = CIPHER.seal(text, "here")
    assert (key_id_in(envelope), envelope.isascii()) == (CIPHER.key_id, True)
    assert CIPHER.open(envelope, "here").encode("utf-16", "surrogatepass") == text.encode(
        "utf-16", "surrogatepass"
    )
    for cipher, context in ((CIPHER, "there"), (OTHER, "here")):
        with pytest.raises(Unreadable):
            cipher.open(envelope, context)


def test_a_later_format_is_not_taken_for_text():
    later = CIPHER.seal("tea", "here").replace("quietus1", "quietus2")
    assert key_id_in(later)
    with pytest.raises(Unreadable, match="newer Quietus"):
        CIPHER.open(later, "here")
