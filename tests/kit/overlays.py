"""Other versions of installed packages, each in a cached folder that a subprocess puts first on its path."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

from . import needs


def overlay(*requirements):
    """Install these exact releases once, without their dependencies, and return their folder."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = home / "quietus-tests" / "+".join(requirements)
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / "lock", "w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if not (cache / "installed").exists():
            install = ["pip", "install", "--python", sys.executable, "--no-deps", "--target", cache]
            if subprocess.run([needs.program("uv"), *install, *requirements]).returncode:
                needs.missing(f"{requirements[0]} could not be installed")
            (cache / "installed").touch()
    return cache


def run_cases(folder, cases, *options, **variables):
    """Run a file of tests in a process that imports from the folder first, and fail if any of them does."""
    __tracebackhide__ = True
    ran = subprocess.run(
        [sys.executable, "-m", "pytest", "-n0", "-q", "--slow", "-p", "no:cacheprovider", *options, cases],
        env={**os.environ, "PYTHONPATH": str(folder), **variables},
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
