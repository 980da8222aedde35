"""Installing servers, mostly from conda-forge, and running them on loopback."""

import atexit
import fcntl
import functools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kit import needs
from quietus.governance.backoff import backoff_attempts

_IS_ROOT = os.getuid() == 0
_CACHES = Path("/var/cache" if _IS_ROOT else os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
"""No other user can read root's home."""
_NOBODY = pwd.getpwnam("nobody")
UNPRIVILEGED = {"user": _NOBODY.pw_uid, "group": _NOBODY.pw_gid, "extra_groups": []} if _IS_ROOT else {}
"""Options for `subprocess`, for a program that refuses to run as root."""


def installed(name, *packages):
    """Return the prefix that holds these conda-forge packages."""

    def install(prefix):
        options = ["--yes", "--quiet", "--prefix", prefix, "--override-channels", "-c", "conda-forge"]
        subprocess.run([needs.program("micromamba"), "create", *options, *packages], check=True)

    return cached(name, install)


def cached(name, install):
    """Return the prefix that `install(prefix)` has filled. Only CI and `--slow` install anything."""
    prefix = _CACHES / f"quietus-{name}" / "env"
    if (prefix / "complete").exists():
        return prefix
    if not needs.may_install:
        needs.missing(f"{name} is not installed: run once with --slow")
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            install(prefix)
            (prefix / "complete").touch()
    return prefix


def once(server):
    """Turn a generator that yields a running server into a function that returns it.

    The first call in a process starts the server, and the end of that process stops it.
    """

    @functools.cache
    @functools.wraps(server)
    def started():
        stack = ExitStack()
        atexit.register(stack.close)
        return stack.enter_context(contextmanager(server)())

    return started


@contextmanager
def server_folder():
    """Yield a new folder in which an `UNPRIVILEGED` program can write. None of pytest's is one."""
    with tempfile.TemporaryDirectory(prefix="quietus-server-") as folder:
        if _IS_ROOT:
            os.chown(folder, _NOBODY.pw_uid, _NOBODY.pw_gid)
        yield Path(folder)


@contextmanager
def running(command, folder, port, *, ready=None, stop=signal.SIGTERM, seconds=120, **options):
    """Run a server in the folder, with its output in `output.log`. The options are `Popen`'s.

    Yields the process once the port is open, and `ready()`, if given, is true.
    """
    log = folder / "output.log"
    with log.open("ab") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, **options)
    try:
        for _ in backoff_attempts(time.monotonic() + seconds):
            if process.poll() is not None or (is_up := _listens(port) and (not ready or ready())):
                break
        assert process.poll() is None, f"{command[0]} ended:\n{log.read_text()[-3000:]}"
        assert is_up, f"{command[0]} did not start:\n{log.read_text()[-3000:]}"
        yield process
    finally:
        process.send_signal(stop)
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        process.kill()
        process.wait()


def _listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False
