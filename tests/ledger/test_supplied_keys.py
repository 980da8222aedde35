import pytest

from quietus.ledger import Ledger, LedgerUnavailableError
from quietus.ledger.keys.keyring import make_keys

VARIABLES = {"signing.key": "QUIETUS_SIGNING_KEY", "root.key": "QUIETUS_ROOT_KEY"}


@pytest.fixture
def supply(monkeypatch):
    def supply(folder, names=VARIABLES, suffix="_FILE"):
        for name in names:
            path = folder / name
            monkeypatch.setenv(VARIABLES[name] + suffix, str(path) if suffix else path.read_text())

    return supply


@pytest.mark.parametrize("suffix", ["", "_FILE"])
@pytest.mark.parametrize("names", [["signing.key", "root.key"], ["signing.key"], ["root.key"]])
def test_a_new_ledger_is_made_with_supplied_keys_and_never_stores_them(tmp_path, supply, names, suffix):
    keys, folder = tmp_path / "keys", tmp_path / "ledger"
    key = make_keys(keys)
    supply(keys, names, suffix)
    Ledger(folder).close()
    ledger = Ledger(folder, create=False)
    assert (ledger.verifier_key == key) == ("signing.key" in names)
    assert {path.name for path in folder.glob("*.key")} == VARIABLES.keys() - names
    ledger.close()
    held = b"".join(path.read_bytes() for path in folder.iterdir() if path.is_file())
    assert not any((keys / name).read_bytes().split()[-1] in held for name in names)


def test_keys_can_move_out_of_a_ledger_which_then_says_where_to_name_them(tmp_path, supply):
    key = Ledger(tmp_path / "ledger").verifier_key
    for name in VARIABLES:
        (tmp_path / "ledger" / name).rename(tmp_path / name)
    with pytest.raises(LedgerUnavailableError, match="QUIETUS_SIGNING_KEY_FILE and QUIETUS_ROOT_KEY_FILE"):
        Ledger(tmp_path / "ledger")
    supply(tmp_path)
    assert Ledger(tmp_path / "ledger").verifier_key == key


@pytest.mark.parametrize("same_origin", [False, True])
@pytest.mark.parametrize("names", [["signing.key", "root.key"], ["signing.key"], ["root.key"]])
def test_another_ledgers_keys_are_refused(tmp_path, supply, names, same_origin):
    origin = Ledger(tmp_path / "ledger").verifier_key.partition("+")[0]
    other = make_keys(tmp_path / "keys").partition("+")[0]
    for path in (tmp_path / "keys").iterdir() if same_origin else ():
        path.write_text(path.read_text().replace(other, origin))
    supply(tmp_path / "keys", names)
    with pytest.raises(LedgerUnavailableError, match=r"different ledgers|supplied key|another ledger's"):
        Ledger(tmp_path / "ledger")


@pytest.mark.parametrize(
    "variables",
    [
        {"QUIETUS_ROOT_KEY": ""},
        {"QUIETUS_ROOT_KEY": "hunter2"},
        {"QUIETUS_ROOT_KEY_FILE": "hunter2"},
        {"QUIETUS_ROOT_KEY": "hunter2", "QUIETUS_ROOT_KEY_FILE": "hunter2"},
    ],
)
def test_an_unusable_key_makes_no_ledger_and_is_not_repeated(tmp_path, monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(LedgerUnavailableError, match="QUIETUS_ROOT_KEY") as refused:
        Ledger(tmp_path / "ledger")
    assert "hunter2" not in str(refused.value)
    assert not (tmp_path / "ledger").exists()


def test_keys_are_private_and_never_overwritten(tmp_path):
    make_keys(tmp_path)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    with pytest.raises(FileExistsError):
        make_keys(tmp_path)
