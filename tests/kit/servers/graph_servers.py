"""Real FalkorDB and real Neo4j on loopback. Each starts once in a process."""

import platform
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from kit import needs
from kit.backends.programs import cached, installed, once, running, server_folder
from kit.sidecar import free_port

RESULT_LIMIT = 10_000
"""As in FalkorDB's Docker image."""

_FALKORDB, _NEO4J = "0.11.0", "5.26.30"
_POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>tests</groupId><artifactId>neo4j</artifactId><version>0</version>
  <dependencies>
    <dependency><groupId>org.neo4j</groupId><artifactId>neo4j</artifactId><version>{_NEO4J}</version></dependency>
  </dependencies>
</project>"""
_NEO4J_SETTINGS = """
server.default_listen_address=127.0.0.1
server.bolt.enabled=true
server.bolt.listen_address=127.0.0.1:{port}
server.bolt.advertised_address=127.0.0.1:{port}
server.bolt.telemetry.enabled=false
server.http.enabled=false
server.https.enabled=false
server.memory.pagecache.size=64m
db.tx_log.preallocate=false
dbms.security.auth_enabled=false
dbms.usage_report.enabled=false
"""
_BUNDLED = {"libssl": "libssl.so.3", "libcrypto": "libcrypto.so.3", "libgomp": "libgomp.so.1"}


@once
def falkordb_server():
    redis = installed("redis", "redis-server")
    module = cached(f"falkordb-{_FALKORDB}", lambda prefix: _install_falkordb(prefix, redis))
    port = free_port()
    command = [redis / "bin/redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    command += ["--loadmodule", module / "redislite/bin/falkordb.so", "RESULTSET_SIZE", str(RESULT_LIMIT)]
    with server_folder() as folder, running(command, folder, port):
        yield SimpleNamespace(port=port)


def _install_falkordb(prefix, redis):
    """Unpack its makers' wheel, whose own OpenSSL and libgomp need a newer glibc than Debian 12 has."""
    wheel = ["--python-version", "3.12", "--python-platform", f"{platform.machine()}-manylinux_2_39"]
    options = ["--quiet", "--no-config", "--no-deps", "--only-binary", ":all:", "--target", prefix, *wheel]
    subprocess.run(
        [needs.program("uv"), "pip", "install", *options, f"falkordblite=={_FALKORDB}"], check=True
    )
    (prefix / "redislite/bin/falkordb.so").chmod(0o755)
    for library in (prefix / "falkordblite.libs").iterdir():
        library.unlink()
        library.symlink_to(redis / "lib" / _BUNDLED[library.name.partition("-")[0]])


@once
def neo4j_server():
    from neo4j import GraphDatabase
    from neo4j.exceptions import DriverError, Neo4jError

    def ready():
        with (
            suppress(DriverError, Neo4jError),
            GraphDatabase.driver(url) as client,
            client.session() as session,
        ):
            return session.run("RETURN 1").single()

    jars, port = cached(f"neo4j-{_NEO4J}", _install_neo4j), free_port()
    url = f"bolt://127.0.0.1:{port}"
    java = [
        needs.program("java"),
        "-Xmx768m",
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-cp",
        jars / "*",
    ]
    with server_folder() as folder:
        (folder / "neo4j.conf").write_text(_NEO4J_SETTINGS.format(port=port))
        main = ["org.neo4j.server.CommunityEntryPoint", f"--home-dir={folder}", f"--config-dir={folder}"]
        with running([*java, *main], folder, port, ready=ready, stop=signal.SIGKILL):
            yield SimpleNamespace(url=url)


def _install_neo4j(prefix):
    goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
    with TemporaryDirectory() as folder:
        Path(folder, "pom.xml").write_text(_POM)
        options = ["--batch-mode", "--quiet", f"-DoutputDirectory={prefix}"]
        subprocess.run([needs.program("mvn"), *options, goal], cwd=folder, check=True)
