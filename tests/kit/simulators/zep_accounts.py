"""A simulated Zep Cloud 3 or 4 with a governor and an application, behind the same few calls."""

import httpx

from quietus.adapters.http.api import Api
from quietus.adapters.http.sdk import Slot
from quietus.adapters.zep.cloud3.store import ZepCloud3
from quietus.adapters.zep.cloud4.store import ZepCloud4
from quietus.governance import Governor
from quietus.wrap.transport import govern_transport

from . import zep_cloud3, zep_cloud4


class Account:
    """The application's calls are older than the ledger until `govern` is called."""

    def __init__(self, ledger):
        self.zep, self._ledger = self.simulator(), ledger
        self._headers = self.store.credentials(self.key)
        self.http = self._client()

    def __enter__(self):
        self.zep.__enter__()
        self.keeper = self.new_governor()
        return self

    def __exit__(self, *error):
        self.keeper.close()
        self.zep.__exit__(*error)

    def new_governor(self):
        return Governor(self._ledger, {"zep": self.store(Api(self.zep.url, self._headers, self._client()))})

    def govern(self):
        govern_transport([Slot(self, "http")], self.keeper)

    def post(self, path, **body):
        return self.http.post(path, json=body).raise_for_status().json()

    def fill(self, name, threads, messages, text="Berlin"):
        user = self.user(name)
        for number in range(threads):
            self.chat(self.thread(user, f"{name}-{number}"), *(f"{text} {each}" for each in range(messages)))
        self.http.get("tasks/none")  # The simulator ingests when it is next called.

    def _client(self):
        base = f"{self.zep.url}/api/{self.segment}"
        return httpx.Client(base_url=base, headers=self._headers, verify=False)  # Loads no certificates.


class Account3(Account):
    simulator, store, key, segment = zep_cloud3.Cloud3, ZepCloud3, zep_cloud3.KEY, "v2"

    @property
    def calls(self):
        return self.zep.requests

    def user(self, name):
        return self.post("users", user_id=name)["user_id"]

    def thread(self, user, name):
        return self.post("threads", user_id=user, thread_id=name)["thread_id"]

    def chat(self, thread, *texts):
        return self.post(f"threads/{thread}/messages", messages=_messages(texts))["message_uuids"]

    def episode(self, user, text):
        return self.post("graph", user_id=user, type="text", data=text)["uuid"]

    def all(self, kind):
        if kind in ("users", "threads"):
            return list(getattr(self.zep, kind).values())
        return list(self.zep.rows[kind if kind == "episodes" else kind[:-1]].values())

    def sources(self, row):
        return row["episodes"]

    def keep(self, *kinds):
        self.zep.survives = {kind if kind in ("episodes", "threads") else kind[:-1] for kind in kinds}

    def derive_only_facts(self):
        self.zep.observes = False

    def break_deletes_of_edges(self):
        self.zep.fail = {"DELETE .*/graph/(edge|node)/.*": (500, {})}

    def stop_ingesting(self, stopped=True):
        self.zep.lag = stopped


class Account4(Account):
    simulator, store, key, segment = zep_cloud4.Cloud4, ZepCloud4, zep_cloud4.KEY, "v4"

    @property
    def calls(self):
        return [f"{seen.method} {seen.target.partition('?')[0]}" for seen in self.zep.seen]

    def user(self, name):
        return self.post("users", user_id=name)

    def thread(self, user, name):
        return self.post("threads", user_uuid=user["uuid"])["uuid"]

    def chat(self, thread, *texts):
        added = self.post(f"threads/{thread}/messages", messages=_messages(texts))["messages"]
        return [f"{thread}/{each['uuid']}" for each in added]

    def episode(self, user, text):
        graph = user["graph_uuid"]
        return f"{graph}/{self.post(f'graphs/{graph}/episodes', data=text)['episode']['uuid']}"

    def all(self, kind):
        return self.zep.all(kind)

    def sources(self, row):
        return row["episode_uuids"]

    def keep(self, *kinds):
        self.zep.keeps = set(kinds)

    def derive_only_facts(self):
        self.zep.derives = {"nodes", "edges", "hyperedges"}

    def break_deletes_of_edges(self):
        self.zep.undeletable = {"edges", "nodes"}

    def stop_ingesting(self, stopped=True):
        self.zep.ingests = not stopped


def _messages(texts):
    return [{"role": "user", "content": text} for text in texts]
