import pytest

from kit.endpoint import endpoint


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--api-key-env KEY", "goes with --store"),
        ("--store http --upstream {url} --api-key-env m0-a-key-itself", "api_key_env"),
        ("--store http --upstream {url} --api-key-env NOT_SET", "holds no key"),
    ],
)
def test_a_key_that_cannot_be_used_stops_the_start_and_is_not_shown(quietus, flags, words):
    with endpoint() as store:
        ran = quietus("serve", "--port", 0, *flags.format(url=store.url).split())
    assert (ran.status, words in ran.err, "m0-a-key" in ran.out + ran.err) == (2, True, False)
