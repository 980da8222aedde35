import pytest
from compatibility.releases import RELEASES, InstallError, install

from kit.needs import missing


@pytest.fixture(scope="session", params=RELEASES)
def commit(request):
    return request.param


@pytest.fixture(scope="session")
def release(commit, tmp_path_factory):
    """A release, installed from the repository's history. A test that takes it is marked `slow`."""
    try:
        return install(commit, tmp_path_factory.mktemp("release"))
    except InstallError as error:
        why = f"release {commit} cannot be installed (it needs git's full history): {error}"
    return missing(why)
