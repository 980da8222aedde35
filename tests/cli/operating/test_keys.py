def test_keys_rotate_and_retire_and_the_first_key_still_verifies_the_log(quietus):
    first = quietus("init").out.strip()
    assert quietus("keys", "rotate", "signing", "--json").json["key"] == quietus("key").out.strip() != first
    assert quietus("keys", "rotate", "Root").status == 0
    assert quietus("keys", "retire", "signing", "--json").json["retired"] == [first]
    listed = quietus("keys", "list", "--json").json
    assert [key["state"] for key in listed] == ["retired", "in use", "replaced", "in use"]
    assert quietus("verify", "--key", first).status == 0


def test_keygen_adds_the_next_key_for_a_supplied_keyring(quietus, monkeypatch):
    quietus("keygen", "keys")
    monkeypatch.setenv("QUIETUS_ROOT_KEY_FILE", "keys/root.key")
    quietus("init")
    assert quietus("keys", "rotate", "root").refused(1, "keygen DIR --add root")
    assert quietus("keygen", "keys", "--add", "root").status == 0
    assert quietus("keys", "rotate", "root").status == 0
