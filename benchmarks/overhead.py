"""What governance costs: Quietus and its peers side by side, over a store that does nothing. Linux only.

    uv run --group peers python benchmarks/overhead.py [MEASURE ...]

The sides take turns, and a figure is the median of their rounds. Compare ratios, not times from other
runs. A missed target is a result: the exit status is 1 only if a side did not do its work.
"""

import argparse
import json
import logging
import os
import platform
import signal
import sys
import tempfile
import time
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from speed import calls, growth, lists, lock, mem0, postgres, sidecar, soak, upkeep
from speed.profiling import Profile
from speed.rows import print_table
from speed.run import Run, WorkNotDone
from speed.sizes import FULL, QUICK

MEASURES = {
    "add": calls.add,
    "add-10k": calls.add_10k,
    "threads": calls.threads,
    "search": calls.search,
    "verify": upkeep.verify,
    "forget": upkeep.forget,
    "sidecar-latency": sidecar.latency,
    "sidecar-searches": sidecar.searches,
    "sidecar-adds": sidecar.adds,
    "growth": growth.growth,
    "disk": upkeep.disk,
    "postgres": postgres.writers,
    "lock": lock.lock,
    "slow-upstream": sidecar.slow_upstream,
    "mem0-calls": mem0.calls,
    "mem0-erasure": mem0.erasure,
    "mem0-erasure-qdrant": mem0.erasure_qdrant,
    "mem0-erasure-1m": mem0.erasure_1m,
    "mem0-others": mem0.others,
    "mem0-list": lists.together,
    "mem0-list-qdrant": lists.together_qdrant,
    "soak": soak.soak,
}
ONLY_IF_NAMED = {"soak", "mem0-erasure-1m"}
ON_ONE_THREAD = {"add", "add-10k", "search", "verify", "disk"}


def parse():
    listing = "\n".join(f"  {name:21}{measure.__doc__}" for name, measure in MEASURES.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"measures:\n{listing}", formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help="by default, all but the longest two")
    parser.add_argument("--quick", action="store_true", help="a smoke run, with the soak: ignore its figures")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--out", type=Path, metavar="FILE", help="save them as JSON, after each measure")
    parser.add_argument("--from", dest="saved", type=Path, metavar="FILE", help="read them, and run nothing")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the headline ratios")
    parser.add_argument("--profile", choices=MEASURES, metavar="MEASURE", help="profile Quietus's side")
    parser.add_argument("--dir", type=Path, help="a folder on the disk to measure; by default $TMPDIR")
    options = parser.parse_args()
    if unknown := [name for name in options.measures if name not in MEASURES]:
        parser.error(f"there is no measure {unknown[0]!r}: choose from {', '.join(MEASURES)}")
    results_wanted = options.json or options.out or options.saved or options.chart
    if options.profile and (options.measures or results_wanted):
        parser.error("--profile slows one measure down, so it takes no other and gives no results")
    if options.saved and (options.measures or options.quick or options.out):
        parser.error("--from runs nothing, so it takes no measure, --quick or --out")
    for folder in (options.dir, *(file.parent for file in (options.out, options.chart) if file)):
        if folder and not folder.is_dir():
            parser.error(f"there is no folder {folder}")
    return options


def measure(options, sizes):
    names = options.measures or [name for name in MEASURES if options.quick or name not in ONLY_IF_NAMED]
    results = {
        "quick": options.quick,
        "machine": {"cpus": os.cpu_count(), "python": platform.python_version()},
        "versions": {name: version(name) for name in ("quietus", "attestari", "ompa")},
        "sizes": asdict(sizes),
        "rows": [],
    }
    for name in dict.fromkeys(names):
        began = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="overhead-", dir=options.dir) as folder:
            rows = list(MEASURES[name](Run(sizes, Path(folder).resolve())))
        results["rows"] += [{"measure": name, **row.to_dict()} for row in rows]
        print(f"{name}: {time.monotonic() - began:.1f} s", file=sys.stderr)
        if options.out:
            options.out.write_text(json.dumps(results, indent=2) + "\n")
    return results


def profile(options, sizes):
    with tempfile.TemporaryDirectory(prefix="overhead-", dir=options.dir) as name:
        folder = Path(name).resolve()
        recorded = Profile(folder, "wall" if options.profile in ON_ONE_THREAD else "cpu")
        list(MEASURES[options.profile](Run(sizes, folder, recorded)))
        return recorded.report()


def load(file):
    try:
        results = json.loads(file.read_text())
    except (OSError, ValueError):
        results = None
    if not isinstance(results, dict) or "rows" not in results:
        sys.exit(f"{file} is not a file that --out wrote")
    return results


def main():
    options = parse()
    sizes = QUICK if options.quick else FULL
    for name in [name for name in os.environ if name.startswith(("QUIETUS_", "ATTESTARI_", "ANTHROPIC_"))]:
        del os.environ[name]  # Defaults only: not the caller's ledger, keys or language model.
    os.environ.update(no_proxy="*", HF_HUB_OFFLINE="1")
    logging.getLogger("quietus").setLevel(logging.ERROR)  # It warns of each new ledger.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped.
    if options.profile:
        print(profile(options, sizes))
        return
    results = load(options.saved) if options.saved else measure(options, sizes)
    if options.json:
        print(json.dumps(results, indent=2))
    else:
        print_table(results["rows"])
    if options.chart:
        from speed.chart import draw  # matplotlib is slow to import.

        draw(results, options.chart)


if __name__ == "__main__":
    try:
        main()
    except WorkNotDone as error:
        sys.exit(f"No result: {error}")
