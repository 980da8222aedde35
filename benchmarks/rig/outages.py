"""Ways to take a ledger's storage away and give it back. Each touches only what it made itself."""

import errno
import os
import pwd
import resource
import secrets
import select
import shlex
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from quietus.ledger.keys.keyring import make_keys
from quietus.ledger.location import PostgresUrl


@contextmanager
def tenant(server, folder):
    """A throwaway tenant's URL."""
    make_keys(keys := folder / f"keys-{secrets.token_hex(4)}")
    url = PostgresUrl.parse(server).with_parameters(tenant=f"campaign_{secrets.token_hex(6)}", keys=keys)
    try:
        yield url
    finally:
        with psycopg.connect(url.conninfo, autocommit=True) as connection:
            connection.execute(f'DROP SCHEMA IF EXISTS "{url.schema}" CASCADE')


@contextmanager
def server_down(server):
    """Stopped with no shutdown checkpoint, so it comes back through crash recovery."""
    with psycopg.connect(server) as connection:
        data = Path(connection.execute("SHOW data_directory").fetchone()[0])
    program = Path(shlex.split((data / "postmaster.opts").read_text())[0]).with_name("pg_ctl")

    def pg_ctl(*words):
        command = [program, "--pgdata", data, "--wait", *words]
        subprocess.run(command, user=data.stat().st_uid, cwd="/", check=True, capture_output=True)

    pg_ctl("stop", "--mode", "immediate")
    try:
        yield
    finally:
        pg_ctl("restart", "--log", data.with_name("log"))


@contextmanager
def small_disk(folder):
    """Whether a tmpfs could be mounted there."""
    command = ["mount", "-t", "tmpfs", "-o", "size=16m", "quietus-faults", folder]
    mounted = subprocess.run(command, capture_output=True).returncode == 0
    try:
        yield mounted
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def disk_full(mount):
    with open(filler := mount / "filler", "wb", buffering=0) as file:
        try:
            for _ in range(8192):  # Twice the disk.
                file.write(bytes(4096))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
    try:
        yield
    finally:
        filler.unlink()


@contextmanager
def files_limited():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def read_only(folder, ledger):
    """Permissions bind neither root nor an open file, so it drops root and has the ledger reopened."""
    modes = {path: path.stat().st_mode for path in (folder, *folder.rglob("*"))}
    user = os.geteuid()
    for path in modes:
        path.chmod(0o555 if path.is_dir() else 0o444)
    other = user or pwd.getpwnam("nobody").pw_uid
    os.setresuid(other, other, user)
    try:
        ledger.close()
        yield
    finally:
        os.setresuid(user, user, user)
        for path in (folder, *folder.rglob("*")):
            with suppress(FileNotFoundError):
                path.chmod(modes.get(path, 0o600))


class Relay:
    """Carries connections to a server on the loopback, and cuts them."""

    def __init__(self, server):
        self._target = urlsplit(server).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = server.replace(f":{self._target}/", f":{self._listener.getsockname()[1]}/")
        self._down, self._at_commit = threading.Event(), None
        threading.Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def cut(self, at_commit=None):
        """Now, or at a writer's next COMMIT: "before" the server gets it, or "after"."""
        self._at_commit = at_commit
        if not at_commit:
            self._down.set()
        try:
            if not self._down.wait(30):
                raise TimeoutError("no writer committed")
            yield
        finally:
            self._at_commit = None
            self._down.clear()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=self._listener.accept()[:1], daemon=True).start()

    def _carry(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._target)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            wrote = False
            while not self._down.is_set():
                for end in select.select([client, server], [], [], 0.02)[0]:
                    if self._down.is_set() or not (data := end.recv(65536)):
                        return
                    if end is client and b"COMMIT\0" in data:
                        if wrote and self._at_commit:
                            if self._at_commit == "after":
                                server.sendall(data)
                                server.recv(65536)
                            self._down.set()
                            return
                        wrote = False
                    wrote |= b"UPDATE head SET" in data
                    (server if end is client else client).sendall(data)
