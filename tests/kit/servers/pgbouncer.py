"""What can stand between a host and PostgreSQL, on loopback: a real PgBouncer, or a line that gets cut."""

import os
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from kit.needs import missing, postgres_url
from kit.sidecar import free_port
from quietus.governance.backoff import backoff_attempts

_PROGRAM = Path("/usr/sbin/pgbouncer")


def _through(port):
    server = urlsplit(postgres_url())
    return f"postgresql://{server.username}:{server.password}@127.0.0.1:{port}{server.path}?sslmode=disable"


@contextmanager
def pgbouncer(pool_size):
    """In transaction mode. Yields the server's URL by way of it."""
    if not _PROGRAM.exists():
        missing("`pgbouncer` is not installed")
    server, port = urlsplit(postgres_url()), free_port()
    user = "nobody" if os.getuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "users").write_text(f'"{server.username}" "{server.password}"\n')
        Path(folder, "ini").write_text(
            f"[databases]\n* = host={server.hostname} port={server.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {folder}/users\n"
            f"pool_mode = transaction\ndefault_pool_size = {pool_size}\nserver_round_robin = 1\n"
        )
        if user:
            subprocess.run(["chown", "-R", user, folder], check=True)
        with subprocess.Popen([_PROGRAM, "-q", f"{folder}/ini"], user=user) as process:
            try:
                for _ in backoff_attempts(time.monotonic() + 20):
                    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                        break
                yield _through(port)
            finally:
                process.kill()


class Line:
    """Once `armed`, it goes down at the COMMIT that follows a write's intent, until it is mended.

    It counts the `queries` that it carries, each of which waits for an answer.
    """

    def __init__(self, *, delivers):
        self.armed, self.down, self._delivers = False, False, delivers
        self.queries = 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = _through(self._listener.getsockname()[1])
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        server = urlsplit(postgres_url())
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.create_connection((server.hostname, server.port))
                for ends in (near, far, 1), (far, near, 0):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink, is_client):
        intent = False
        with suppress(OSError), source:
            while (data := source.recv(65536)) and not self.down:
                self.queries += is_client
                intent |= self.armed and b"INSERT INTO unsettled" in data
                if intent and b"COMMIT\0" in data:
                    self.armed, self.down = False, True
                    if not self._delivers:
                        break
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
