"""The releases whose promises are kept, and how to run one of them or today's code as a program."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

RELEASES = ("d8117c4",)
"""The commit of each release. Add one here, and write its list as `surface.py` describes."""

HERE = Path(__file__).parent
_EXTRAS = ("mcp", "mem0", "postgres", "server")


@dataclass(frozen=True)
class Version:
    """One installed Quietus. Its programs run in the current folder and environment."""

    programs: Path
    source: Path | None = None
    """A release's files, with its manual."""

    def run(self, *arguments, status=0):
        """Run `quietus`, check its exit status, and return its standard output."""
        return _output([self.programs / "quietus", *arguments], status)

    def json(self, *arguments, status=0):
        return json.loads(self.run(*arguments, "--json", status=status))

    def script(self, name, *arguments, status=0):
        """Run a Python file of this folder, and return its standard output."""
        return _output([self.programs / "python", HERE / name, *arguments], status)

    def surface(self, section):
        """Return one section of what this version offers. Of a release, only what its manual names."""
        return self.script("surface.py", section, *filter(None, [self.source]))

    @contextmanager
    def serving(self, *arguments):
        """Run the sidecar on loopback, and yield its URL."""
        command = [self.programs / "quietus", "serve", "--port", "0", "--json", "--quiet", *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                yield _first_document(server.stdout)["url"]
            finally:
                server.terminate()


THIS_PYTHON = Version(Path(sys.executable).parent)
"""The Quietus that this interpreter imports. Under pytest, that is today's code."""


class InstallError(Exception):
    pass


def install(commit, folder):
    """Install a commit of this repository in an environment of its own, as its lock file has it."""
    archive, source = folder / "source.tar", folder / "source"
    source.mkdir()
    extras = [f"--extra={extra}" for extra in _EXTRAS]
    environment = {**os.environ, "UV_PROJECT_ENVIRONMENT": str(folder / "environment")}
    for command in (
        ["git", "-C", HERE.parents[1], "archive", "--output", archive, commit],
        ["tar", "-xf", archive],
        ["uv", "sync", "--quiet", "--locked", "--no-dev", "--no-editable", "-p", sys.executable, *extras],
    ):
        try:
            subprocess.run(command, cwd=source, env=environment, check=True, capture_output=True, text=True)
        except FileNotFoundError:
            raise InstallError(f"`{command[0]}` is not installed") from None
        except subprocess.CalledProcessError as error:
            raise InstallError(f"{command[0]} says: {error.stderr.strip()}") from None
    return Version(folder / "environment" / "bin", source)


def _output(command, status):
    __tracebackhide__ = True
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, f"{command} exited with {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout


def _first_document(lines):
    text = ""
    for line in lines:
        text += line
        try:
            return json.loads(text)
        except ValueError:
            continue
    raise AssertionError(f"the sidecar ended before it listened: {text}")
