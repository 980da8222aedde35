import pytest

from kit.console import worker
from kit.stores import Store

LIST = (
    "ref,email,when,Status\nA,a@x.org,2026-01-05,ok\nB,b@x.org,2026-01-05,new\nC,c@x.org,2026-01-05,denied\n"
)


@pytest.fixture
def api(tmp_path):
    with worker(tmp_path, Store(), no_auth=True) as client:
        client.base_url = client.base_url.join("/v1/wrap/")
        yield client


def test_a_list_is_previewed_mapped_and_read_again_by_a_kept_mapping(api):
    options = {"column": "when=received"}
    seen = api.post("requests/import/preview", content=LIST, params=options).json()
    refused = api.post("requests/import", content=LIST, params=options)
    assert (seen["erasures"], refused.status_code, refused.json()["reading"]) == (3, 422, seen)
    options |= {"take_status": ["ok", "new"], "keep_mapping": "Portal"}
    done = api.post("requests/import", content=LIST, params=options).json()
    assert (done["new"], done["reading"]["skipped"]) == (
        2,
        [{"heading": "Status", "value": "denied", "lines": [4]}],
    )
    assert api.get("list-mappings").json() == {"Portal": done["reading"]["mapping"]}

    assert api.put("list-mappings/Copy", json=done["reading"]["mapping"]).status_code == 200
    later = api.post("requests/import?mapping=copy", content=f"{LIST}D,d@x.org,2026-02-05,odd")
    assert [row["line"] for row in later.json()["rows"]] == [5]
    assert api.delete("list-mappings/copy").json().keys() == {"Portal"}
    assert api.post("requests/import?mapping=copy", content=LIST).status_code == 404


def test_a_map_gives_open_requests_their_ids(api):
    for name in "ab":
        api.governor.requests.submit(name, email=f"{name}@x.org")
    assert api.post("requests/map", content="email,id\na@x.org,*").json()["rows"][0]["line"] == 2
    assert api.post("requests/map", content="email,id\nA@x.org,u1").json() == {"matched": 1, "unmatched": 1}
    assert api.governor.requests.get("a").subject_ids == ("u1",)
