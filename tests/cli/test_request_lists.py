from pathlib import Path

LIST = "ref,user_id,received,Wish,Status\nA,u1,2026-01-05,X,approved\nB,u2,2026-01-05,X,denied\n"


def test_a_reading_is_shown_saved_and_used_again(quietus, app):
    Path("list.csv").write_text(LIST)
    refused = quietus("requests", "import", "list.csv", "--dry-run")
    assert (refused.status, "2 erasures" in refused.out, "ignored" in refused.out) == (2, True, True)
    options = "--take-status", "approved", "--column", "wish=kind", "--value", "wish:x=access"
    seen = quietus("requests", "import", "list.csv", "--dry-run", *options, "--save-mapping", "m.json")
    assert "0 erasures, 1 access request, 1 skipped" in seen.out
    assert quietus("requests", "list", "--json").json == []
    done = quietus("requests", "import", "list.csv", "--mapping", "m.json", "--json").json
    assert (done["new"], done["reading"]["access"]) == (1, 1)
