"""Go's `sumdb/note` and `sumdb/tlog` as an independent verifier. `sumdb.go` is built on first use."""

import atexit
import os
import shutil
import subprocess
import tempfile
from base64 import b64encode
from functools import cache
from pathlib import Path

from kit import needs

_GOPATH = Path("/usr/share/gocode")
_CACHE = Path(__file__).resolve().parents[2] / ".pytest_cache" / "go-build"
"""Kept between runs, since compiling Go's own library is nearly all of the build."""


def accepts_checkpoint(vkey, checkpoint):
    return _accepts("checkpoint", vkey, checkpoint)


def accepts_certificate(vkey, proof_text):
    return _accepts("certificate", vkey, proof_text)


def accepts_consistency(vkey, old_checkpoint, new_checkpoint, hashes):
    encoded = (b64encode(node).decode() for node in hashes)
    return _accepts("consistency", vkey, old_checkpoint, new_checkpoint, *encoded)


def _accepts(*arguments):
    """A crash raises: it must never pass for a refusal."""
    return subprocess.check_output([_program(), *arguments]) == b"accepted\n"


@cache
def _program():
    go = needs.program("go")
    if not (_GOPATH / "src/golang.org/x/mod/sumdb").is_dir():
        needs.missing("Go's sumdb is not installed: apt-get install golang-golang-x-mod-dev")
    folder = Path(tempfile.mkdtemp(prefix="quietus-sumdb-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    settings = {"GO111MODULE": "off", "CGO_ENABLED": "0", "GOPATH": _GOPATH, "GOCACHE": _CACHE}
    source = Path(__file__).with_suffix(".go")
    subprocess.run([go, "build", "-o", folder / "sumdb", source], env=os.environ | settings, check=True)
    return folder / "sumdb"
