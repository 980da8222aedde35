"""Node, the TypeScript package, and the packages that its example locks. Each is made once, into a cache."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from . import needs
from .manual import ROOT, SOURCE

EXAMPLE = ROOT / "examples" / "typescript"
VERIFIER = ROOT / "governance" / "receipts" / "browser" / "verifier.mjs"
_BUILT = ("node_modules", "dist", "generated", "__pycache__", "*.tgz")


def project(folder):
    """A copy of the example, with what it locks. To build it, `install_package` in a folder above it."""
    shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns(*_BUILT))
    (folder / "node_modules").symlink_to(_packages())
    return folder


def install_package(folder):
    """Make the folder a project that has only the tarball of `npm pack`."""
    (folder / "package.json").write_text('{"type": "module"}')
    _npm(folder, "install", "--ignore-scripts", "--prefer-offline", _tarball())


def compiler():
    return _packages() / "typescript" / "bin" / "tsc"


def run(folder, *arguments, **environment):
    return subprocess.run(
        [needs.program("node"), *arguments],
        cwd=folder,
        env={**os.environ, "MEM0_TELEMETRY": "false", **environment},
        capture_output=True,
        text=True,
        timeout=120,
    )


def _npm(folder, *arguments):
    environment = {**os.environ, "UV_PROJECT_ENVIRONMENT": ".venv", "npm_config_update_notifier": "false"}
    command = [needs.program("npm"), *arguments, "--no-audit", "--no-fund"]
    subprocess.run(command, cwd=folder, env=environment, check=True)


def _packages():
    def install(cache):
        for name in ("package.json", "package-lock.json", ".npmrc"):
            shutil.copy(EXAMPLE / name, cache)
        _npm(cache, "ci")

    return _cached([EXAMPLE / "package-lock.json"], install) / "node_modules"


def _tarball():
    """Pack a copy in which nothing is built or installed, as in a fresh clone."""

    def pack(cache):
        with tempfile.TemporaryDirectory() as clone:
            for file in files:
                (copy := clone / file.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy)
            _npm(Path(clone, "typescript"), "pack", "--pack-destination", cache)

    needs.program("uv")
    files = [ROOT / name for name in ("pyproject.toml", "uv.lock", "README.md", "LICENSE")]
    for folder in (*SOURCE, "typescript"):
        for parent, folders, names in os.walk(ROOT / folder):
            folders[:] = set(folders) - set(_BUILT)
            files += [Path(parent, name) for name in names]
    [tarball] = _cached(files, pack).glob("*.tgz")
    return tarball


def _cached(sources, make):
    """Return the folder that `make` has filled, for these files as they are now."""
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(sources))).hexdigest()[:16]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "quietus-tests" / digest
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / "lock", "w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if not (cache / "installed").exists():
            make(cache)
            (cache / "installed").touch()
    return cache
