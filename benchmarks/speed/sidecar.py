"""The sidecar beside Attestari's server and nginx, each with one worker, before the same store."""

from collections import defaultdict
from contextlib import ExitStack
from statistics import median

from .load import Load
from .rows import Row, Target
from .servers import AttestariServer, NginxProxy, Sidecar, start

SLOW_SECONDS = 0.05


class Rounds:
    """One load, sent to each door in turn."""

    def __init__(self, run, doors, operation, connections):
        load, self._results = Load(operation, connections, run.sizes.subjects), defaultdict(list)
        for door in run.turns(doors):
            self._results[door].append(load.send(door, run.sizes.seconds))
        self.answered = {door.name: sum(each.answered for each in self._results[door]) for door in doors}
        self.work = {"answered": self.answered, "connections": connections}

    def median(self, door, figure):
        return median(getattr(each, figure) for each in self._results[door])

    def check_adds(self, sidecar, attestari):
        answered = sum(self.answered.get(door.name, 0) for door in sidecar.doors)
        self.work["recorded"] = {
            "Quietus": sidecar.stop_and_count_adds(answered),
            "Attestari": attestari.stop_and_count_adds(self.answered[attestari.door.name]),
        }

    def row(self, name, unit, figure, ours, peer, target=None, less=0):
        values = self.median(ours, figure) - less, self.median(peer, figure) - less
        return Row(f"{name}, {ours.name}", unit, values[0], peer.name, values[1], target, self.work)


def latency(run):
    """What a proxy adds to a search's median time, on one connection."""
    with ExitStack() as stack:
        store, sidecar, attestari, nginx = start(stack, run, Sidecar, AttestariServer, NginxProxy)
        rounds = Rounds(run, [*sidecar.doors, attestari.door, nginx.door, store.door], "search", 1)
    name, direct = "added latency of a search", rounds.median(store.door, "median_ms")
    for door in sidecar.doors:
        yield rounds.row(name, "ms", "median_ms", door, attestari.door, Target("<=", 0.3), less=direct)
    yield rounds.row(name, "ms", "median_ms", sidecar.relay, nginx.door, less=direct)


def searches(run):
    """Searches a second through one worker, on 64 connections."""
    with ExitStack() as stack:
        _, sidecar, attestari, nginx = start(stack, run, Sidecar, AttestariServer, NginxProxy)
        rounds = Rounds(run, [*sidecar.doors, attestari.door, nginx.door], "search", run.sizes.connections)
    for door in sidecar.doors:
        yield rounds.row("searches", "/s", "rate", door, attestari.door, Target(">=", 4))
    yield rounds.row("searches", "/s", "rate", sidecar.relay, nginx.door)


def adds(run):
    """Adds of plain text a second through one worker, on 64 connections."""
    with ExitStack() as stack:
        _, sidecar, attestari = start(stack, run, Sidecar, AttestariServer)
        rounds = Rounds(run, [*sidecar.doors, attestari.door], "add", run.sizes.connections)
        rounds.check_adds(sidecar, attestari)
    for door, times in ((sidecar.relay, 5), (sidecar.own_routes, 2)):
        yield rounds.row("adds", "/s", "rate", door, attestari.door, Target(">=", times))


def slow_upstream(run):
    """The relay on 256 connections, before a store that takes 50 ms: at best 5,120 requests a second."""
    with ExitStack() as stack:
        _, sidecar, attestari, nginx = start(
            stack, run, Sidecar, AttestariServer, NginxProxy, delay=SLOW_SECONDS
        )
        doors = [sidecar.relay, attestari.door, nginx.door]
        searching, adding = (
            Rounds(run, doors, each, run.sizes.slow_connections) for each in ("search", "add")
        )
        adding.check_adds(sidecar, attestari)
    for name, rounds in {"searches": searching, "adds": adding}.items():
        for peer in (attestari.door, nginx.door):
            yield rounds.row(name, "/s", "rate", sidecar.relay, peer)
        yield rounds.row(f"median time of {name}", "ms", "median_ms", sidecar.relay, nginx.door)
