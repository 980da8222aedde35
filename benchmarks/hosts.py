"""Three sidecars on one PostgreSQL take writes and erasures, while one of them and the database are killed.

Each kill comes in the middle of an erasure, with a slow write under way. What is cut short
or `unknown` is left to the sidecars' own schedule. The seed fixes the choices, not the interleaving.
"""

import argparse
import asyncio
import json
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from random import Random
from types import SimpleNamespace

import aiohttp
import tomli_w
from rig.hosts_audit import Audit
from rig.hosts_cluster import QUIETUS, Sidecar, environment, own_database
from rig.hosts_store import SLOWEST, Store
from rig.hosts_traffic import Traffic, serial_of

from quietus.governance.subjects import subject_ref
from quietus.ledger import Ledger
from quietus.ledger.keys.keyring import make_keys
from quietus.ledger.location import PostgresUrl

WRITERS = 24
DOWN_SECONDS = 2
SETTLE_AFTER = 3


class Run:
    def __init__(self, options, database, sidecars, store, traffic, session, ledger):
        self.options, self.database, self.sidecars, self.store = options, database, sidecars, store
        self.traffic, self.session, self.ledger = traffic, session, ledger
        self.checkpoints, self.killed, self.database_back = set(), None, None
        self.planted = {}

    async def drive(self):
        async with asyncio.timeout(120 + self.options.runs / 10), asyncio.TaskGroup() as tasks:
            kills = tasks.create_task(self._kill_both())

            def done():
                return kills.done() and len(self.store.seen) >= self.options.runs

            for _ in range(WRITERS):
                tasks.create_task(self.traffic.keep_writing(done))
            tasks.create_task(self._keep_checkpoints(done))
        await self.traffic.finish()
        deadline = time.monotonic() + self.options.patience
        while time.monotonic() < deadline and not await asyncio.to_thread(self._is_at_rest):
            await asyncio.sleep(0.5)
        await asyncio.sleep(SLOWEST)  # What is still on its way to the store lands.

    async def _keep_checkpoints(self, done):
        while not done():
            for sidecar in self.sidecars:
                await self._take_checkpoint(sidecar)
                await asyncio.sleep(0.2)

    async def _take_checkpoint(self, sidecar):
        try:
            async with self.session.get(f"{sidecar.url}/v1/wrap/checkpoint") as response:
                if response.status == 200:
                    self.checkpoints.add(await response.text())
        except aiohttp.ClientConnectionError:
            pass  # It is the one that was killed.

    async def _kill_both(self):
        await _until(lambda: len(self.store.seen) >= self.options.runs / 3)
        while not (victim := await asyncio.to_thread(self._scheduler)):
            await asyncio.sleep(0.2)
        self.killed = victim.name, victim.life
        await self._kill_amid_work(victim, victim.kill)
        victim.start()
        await asyncio.to_thread(victim.wait_until_listening)
        await self._until_each_relays()  # It listens before its ledger is open, and ends if that fails.

        await _until(lambda: len(self.store.seen) >= self.options.runs * 2 / 3)
        await self._kill_amid_work(self.sidecars[0], self.database.kill)
        await asyncio.to_thread(self.database.start_again)
        self.database_back = time.time()
        await self._until_each_relays()

    async def _until_each_relays(self):
        mark, everyone = len(self.traffic.sent), {sidecar.name for sidecar in self.sidecars}
        await _until(lambda: {s.through[0] for s in self.traffic.sent[mark:] if s.answer == "ok"} == everyone)

    async def _kill_amid_work(self, sidecar, kill):
        """`sidecar` has a delete and a write at the store, and its peer is forgetting the writer."""
        erased, written = self.traffic.new_subject(), self.traffic.new_subject()
        peer = next(each for each in self.sidecars if each is not sidecar)
        arrived, killed = asyncio.Event(), asyncio.Event()

        async def trap():
            arrived.set()
            await killed.wait()

        await self.traffic.write(erased, sidecar)
        self.store.traps[erased], self.store.delays[written] = trap, SLOWEST
        self.traffic.begin_forgetting(erased, sidecar)
        await arrived.wait()
        slow = asyncio.create_task(self.traffic.write(written, sidecar))
        await _until(lambda: self.store.by_subject[written])
        self.traffic.begin_forgetting(written, peer)
        await self._take_checkpoint(peer)
        await asyncio.to_thread(kill)
        killed.set()
        await asyncio.gather(slow, asyncio.sleep(DOWN_SECONDS))

    def _scheduler(self):
        """The sidecar that runs the schedule, once one does."""
        with self.ledger.read() as view:
            lease, recent = view.fact("lease/schedule"), view.entries(max(view.size() - 300, 0), 300)
        for entry in recent:
            if lease and entry.type == "write" and entry["process"] == lease["process"]:
                name, _ = self.traffic.sent[serial_of(entry)].through
                return next(each for each in self.sidecars if each.name == name)
        return None

    def _is_at_rest(self):
        return not Audit(self.ledger, self.store, self.traffic).unfinished()

    async def write_past_the_sidecars(self):
        store = SimpleNamespace(name="none", life=0, url=self.options.store_url)
        subject = next(e for e in self.store.looks if self.store.by_subject[e] and self._verified(e))
        await self.traffic.write(subject, store)
        self.planted = {"bypass": {"write": len(self.traffic.sent) - 1, "receipts": self._verified(subject)}}

    def _verified(self, subject):
        """The ids of their receipts that say so."""
        with self.ledger.read() as view:
            trail = view.trail([subject_ref(self.ledger, subject)])
        return sorted(each["id"] for each in trail if each.get("verdict") == "verified")

    def report(self, key):
        audit = Audit(self.ledger, self.store, self.traffic)
        verification = self.ledger.verify(keys=[key], anchors=self.checkpoints)
        refused = [each for each in self.traffic.sent if each.answer == "ledger_unavailable"]
        late = [each.answered - self.database_back for each in refused]
        figures = {
            "writes that the store saw": len(self.store.seen),
            "answers to writes": dict(Counter(each.answer for each in self.traffic.sent)),
            "answers to erasures": dict(self.traffic.answers),
            **audit.figures(),
            "entries": verification.entries,
            "checkpoints taken": verification.anchors,
            "last refusal after the database was back (s)": round(max([0, *late]), 2),
            "refused, though sent after it was back": sum(
                each.asked > self.database_back for each in refused
            ),
            **self.planted,
        }
        violations = {
            "faults in the log": [f"{fault.kind}: {fault.detail}" for fault in verification.faults],
            **audit.violations(self.killed),
            "sidecars that ended": [each.name for each in self.sidecars if each.process.poll() is not None],
            "errors logged": [line for each in self.sidecars for line in each.errors()],
        }
        return {"figures": figures, "violations": violations}


async def _until(condition):
    while not condition():
        await asyncio.sleep(0.01)


def deploy(folder, database, options):
    """The owner makes the ledger. The sidecars get the application's role. Returns its URL and the key."""
    make_keys(keys := folder / "keys")
    owner, application = (
        PostgresUrl.parse(url).with_parameters(keys=keys, lease=options.lease).text
        for url in (database.url, database.application_url)
    )
    config = {
        "ledger": application,
        "schedule": {"unknown_seconds": 2},
        "stores": {"main": {"kind": "http", "url": options.store_url, "settle_after": SETTLE_AFTER}},
    }
    (folder / "quietus.toml").write_text(tomli_w.dumps(config))
    init = [*QUIETUS, "init", "--grant", "application", "--json"]
    made = subprocess.run(
        init, cwd=folder, env=environment(QUIETUS_LEDGER=owner), capture_output=True, text=True
    )
    if made.returncode:
        raise RuntimeError(f"quietus init failed: {made.stdout}{made.stderr}")
    return application, json.loads(made.stdout)["key"]


async def campaign(options):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="quietus-hosts-")))
        database, token = stack.enter_context(own_database()), secrets.token_hex(32)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        options.store_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        location, key = deploy(folder, database, options)
        sidecars = [Sidecar(name, folder, token) for name in "abc"]
        for sidecar in sidecars:
            stack.callback(sidecar.kill)
            sidecar.start()
        for sidecar in sidecars:
            sidecar.wait_until_listening()
        ledger = stack.enter_context(closing(Ledger(location, create=False)))
        store = Store(Random(f"store {options.seed}"))
        server = await store.start(listener)
        try:
            connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
            async with aiohttp.ClientSession(connector=connector) as session:
                traffic = Traffic(Random(f"callers {options.seed}"), session, store, sidecars, token)
                run = Run(options, database, sidecars, store, traffic, session, ledger)
                await run.drive()
                if options.bypass:
                    await run.write_past_the_sidecars()
            return run.report(key)
        finally:
            await server.cleanup()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=30_000, help="writes that must reach the store")
    parser.add_argument("--lease", type=float, default=15, help="the ledger's lease, in seconds")
    parser.add_argument("--patience", type=float, default=90, help="seconds for the schedule to finish")
    parser.add_argument("--bypass", action="store_true", help="write once past the sidecars: it must fail")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    report = asyncio.run(campaign(options))
    if options.json:
        print(json.dumps(report))
    else:
        for name, value in report["figures"].items():
            print(f"{name:45} {value}")
        for name, found in report["violations"].items():
            print(f"{name:45} {len(found)}", *found[:5], sep="  ")
    return int(any(report["violations"].values()))


if __name__ == "__main__":
    sys.exit(main())
