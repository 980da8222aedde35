"""What a test needs from outside the repository. Its absence fails in CI, and skips elsewhere."""

import os
import shutil
from pathlib import Path

import pytest

_SHARED = Path(__file__).resolve().parents[3] / "shared"

may_install = False
"""Whether a test may install the server that it needs. It may in CI, and with `--slow`."""


def missing(why):
    __tracebackhide__ = True
    if os.environ.get("CI"):
        pytest.fail(f"CI must run this test, but {why}", pytrace=False)
    pytest.skip(why, allow_module_level=True)


def program(name):
    return Path(shutil.which(name) or missing(f"`{name}` is not installed"))


def shared(relative):
    """Other people's test data, which is kept beside the repository and not in it."""
    if not _SHARED.exists():
        missing("../shared is not there")
    path = _SHARED / relative
    return path if path.exists() else missing(f"../shared/{relative} is not there")


def postgres_url():
    return os.environ.get("TEST_POSTGRES_URL") or missing(
        "there is no PostgreSQL: export TEST_POSTGRES_URL=$(.ci/postgres start)"
    )
