"""A time-stamp authority: `openssl ts` behind a loopback server, with a root of its own."""

import subprocess

from kit.loopback import Handler, Loopback
from kit.needs import program

_CONFIG = """
[req]
distinguished_name = name
[name]
[root]
basicConstraints = critical,CA:true
keyUsage = critical,keyCertSign
[leaf]
extendedKeyUsage = critical,timeStamping
[tsa]
default_tsa = ours
[ours]
serial = serial
signer_cert = leaf.pem
signer_key = leaf.key
signer_digest = sha256
default_policy = 1.2.3.4
digests = sha256,sha512
ess_cert_id_alg = sha256
"""


def openssl(folder, words, *more, stdin=b""):
    command = [program("openssl"), *words.split(), *more]
    return subprocess.run(command, cwd=folder, input=stdin, capture_output=True, check=True).stdout


def make_root(folder):
    (folder / "tsa.cnf").write_text(_CONFIG)
    new = "req -config tsa.cnf -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    openssl(folder, f"{new} -extensions root -subj /CN=root -keyout root.key -out root.pem")
    signed = "-CA root.pem -CAkey root.key"
    openssl(folder, f"{new} {signed} -extensions leaf -subj /CN=tsa -keyout leaf.key -out leaf.pem")
    return folder / "root.pem"


class _Handler(Handler):
    def respond(self):
        self.owner.queries.append(query := self.body())
        answer = self.owner.answer(query)
        self.send(self.owner.status, answer, {"content-type": "application/timestamp-reply"})


def authority(folder):
    """Set its `answer` or its `status` to make it misbehave."""
    server = Loopback(_Handler)
    server.root, server.status, server.queries = make_root(folder), 200, []
    server.answer = lambda query: openssl(
        folder, "ts -reply -config tsa.cnf -queryfile /dev/stdin", stdin=query
    )
    server.url += "/"
    return server
