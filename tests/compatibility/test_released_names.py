"""Each name, argument, flag, route and setting of a release is still there.

The lists in `released/` are never edited: a failure here is mended by putting the name back.
"""

import pytest
from compatibility.releases import HERE
from compatibility.releases import THIS_PYTHON as today

NEED_A_SERVER = ("routes", "tools", "errors", "variables")
SECTIONS = [
    *("python", "commands", "settings"),
    *(pytest.param(section, marks=pytest.mark.slow) for section in NEED_A_SERVER),
]


def listed(commit, section):
    return (HERE / "released" / commit / f"{section}.txt").read_text()


def requirements(facts):
    return {fact for fact in facts if ": requires " in fact}


@pytest.mark.parametrize("section", SECTIONS)
def test_nothing_released_has_gone_and_no_call_requires_more(commit, section):
    released, offered = (set(text.splitlines()) for text in (listed(commit, section), today.surface(section)))
    gone = released - requirements(released) - offered
    assert not gone, "\n".join(["No longer true:", *sorted(gone)])
    added = requirements(offered) - released
    stricter = {fact for fact in added if f"{fact.partition(': ')[0]}: can be called" in released}
    assert not stricter, "\n".join(["Released calls would fail, because:", *sorted(stricter)])


@pytest.mark.slow
@pytest.mark.parametrize("section", SECTIONS)
def test_the_list_is_what_the_release_offers(commit, release, section):
    assert listed(commit, section) == release.surface(section)
