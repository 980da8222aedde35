"""Fuzzing, with atheris, of the parsers of notes, proofs, receipts and bundles.

Only a `QuietusError` may escape, no input may hang, and whatever is accepted must say what a genuine
one says. An input's first byte chooses its case. Some cases sign the input with the ledger's key, to
reach the parsers behind the signature: those may be accepted, but must not crash.
"""

import argparse
import gc
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from hashlib import sha256
from itertools import chain
from pathlib import Path
from random import Random
from types import FunctionType
from typing import Any

import atheris
from rig.damage import edited_json, leaves_of, signed
from rig.specimen import Specimen, fill

from quietus.governance import verify_receipt
from quietus.governance.evidence import verify_evidence, write_evidence
from quietus.governance.evidence.manifest import FILES, LEAVES, MANIFEST, Manifest
from quietus.governance.evidence.replay import replayed
from quietus.governance.receipts.receipt import Openings, Receipt
from quietus.ledger import Ledger, QuietusError
from quietus.ledger.tlog.checkpoint import Checkpoint
from quietus.ledger.tlog.note import VerifierKey
from quietus.ledger.tlog.proof import Proof

Case = tuple[bytes, Callable[[bytes], object]]
"""A genuine input, and what to do with a changed one."""
RUNS = {"notes": 100_000, "proofs": 60_000, "receipts": 20_000, "bundles": 5_000}
HANG_SECONDS = 20
PARSERS = re.compile(r"quietus\.(ledger\.tlog|governance\.(receipts|log|evidence))")


def text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def says_the_same(
    read: Callable[[bytes], object], genuine: list[bytes], allowed: Iterable[list[bytes]] = ()
) -> list[Case]:
    meanings = [read(each) for each in chain(genuine, *allowed)]

    def check(data: bytes) -> None:
        assert read(data) in meanings, "accepted, and says what no genuine one says"

    return [(each, check) for each in genuine]


def notes(ledger: Ledger, specimen: Specimen, _: Path) -> list[Case]:
    trusted, signer, head = ledger.trusted, ledger.key_set.signers[-1], specimen.checkpoints[-1]

    def with_key(data: bytes) -> object:
        return Checkpoint.open(head, [VerifierKey.parse(text(data))]), text(data).strip()

    def signed_anew(data: bytes) -> None:
        body = data.decode(errors="replace")
        point = Checkpoint.open(signer.sign(body), trusted)
        assert body.startswith(point.sign(signer).rpartition("\n\n")[0] + "\n"), "read as something else"

    genuine = [note.encode() for note in specimen.checkpoints]
    return [
        *says_the_same(lambda data: Checkpoint.open(text(data), trusted), genuine),
        *says_the_same(with_key, [ledger.verifier_key.encode()]),
        (head.rpartition("\n\n")[0].encode() + b"\n", signed_anew),
    ]


def alone_in_a_log(ledger: Ledger, body: bytes) -> Proof:
    return Proof(body, 0, (), signed(leaves_of([body]), ledger.key_set.signers[-1]))


def proofs(ledger: Ledger, specimen: Specimen, _: Path) -> list[Case]:
    trusted = ledger.trusted
    with ledger.read() as view:
        genuine = view.rotations()
    genuine += [Proof.parse(json.loads(each)["certificate"]["proof"]) for each in specimen.receipts]
    return [
        *says_the_same(
            lambda data: Proof.parse(text(data)).verify(trusted), [str(p).encode() for p in genuine]
        ),
        (genuine[0].body, lambda data: Proof.parse(str(alone_in_a_log(ledger, data))).verify(trusted).type),
    ]


def receipts(ledger: Ledger, specimen: Specimen, _: Path) -> list[Case]:
    keys = [str(key) for key in ledger.trusted]

    def read(data: bytes) -> object:
        said = verify_receipt(data, keys).to_dict()
        assert json.loads(data) in (said, [said]), "accepted, and a reader of the file sees something else"
        proof = Proof.parse(said["certificate"].pop("proof"))  # Others may add their signatures.
        return said | {"key_rotations": None}, proof.body, proof.index

    def signed_anew(data: bytes) -> None:
        proof = alone_in_a_log(ledger, data)
        document = {"certificate": {**certificate, "proof": str(proof)}}
        with suppress(Exception):  # The whole document, if the key's holder can make one.
            document = Receipt(proof, Openings(**opened)).to_dict()
        repr(verify_receipt(json.dumps(document), keys, subject_id="ann"))

    certificate = json.loads(specimen.receipts[0])["certificate"]
    opened = {name: certificate[name] for name in ("salt", "subject_id", "requested_by")}
    entry = Proof.parse(certificate["proof"]).body
    genuine = [each.encode() for each in specimen.receipts]
    return [*says_the_same(read, genuine, map(with_fewer_openings, genuine)), (entry, signed_anew)]


def with_fewer_openings(receipt: bytes) -> list[bytes]:
    """Whoever hands a receipt on may withhold who asked, or every opening. It then says less."""
    document, versions = json.loads(receipt), []
    for withheld in (["requested_by"], ["requested_by", "subject_id", "salt"]):
        document["certificate"].update(dict.fromkeys(withheld))
        versions.append(json.dumps(document).encode())
    return versions


def bundles(ledger: Ledger, _: Specimen, scratch: Path) -> list[Case]:
    folder, key, signer = scratch / "bundle", ledger.verifier_key, ledger.key_set.signers[-1]
    evidence = write_evidence(ledger, folder)
    files = {path.name: path.read_bytes() for path in sorted(folder.iterdir())}
    manifest = Manifest.open(files[MANIFEST].decode(), [signer.key])
    leaves = [leaf for leaf in files[LEAVES].splitlines() if b'"key_rotation"' not in leaf]

    def verified(changes: dict[str, bytes]) -> object:
        for name, data in {**files, **changes}.items():
            (folder / name).write_bytes(data)
        return verify_evidence(folder, key)

    def one_file(name: str, data: bytes) -> None:
        verified({name: data})
        assert data == files[name], "accepted with a changed file"

    def under_a_new_manifest(name: str, data: bytes) -> None:
        new = replace(manifest, digests={**manifest.digests, name: sha256(data).hexdigest()})
        assert verified({name: data, MANIFEST: new.sign(signer).encode()}) == evidence, "says something else"

    def manifest_signed_anew(data: bytes) -> None:
        verified({MANIFEST: signer.sign(f"{title}\n{version}\n{data.decode(errors='replace')}\n").encode()})

    def leaf_signed_anew(index: int, data: bytes) -> None:
        bodies = [*leaves[:index], data, *leaves[index + 1 :]]
        (path := scratch / "leaves").write_bytes(b"".join(body + b"\n" for body in bodies))
        with replayed(path, signed(leaves_of(bodies), signer), [], [signer.key], manifest.statement) as made:
            b"".join([*made[0].data(), *made[0].page()])

    title, version, body = files[MANIFEST].decode().split("\n")[:3]
    return [
        *((data, partial(one_file, name)) for name, data in files.items()),
        *((files[name], partial(under_a_new_manifest, name)) for name in FILES),
        (body.encode(), manifest_signed_anew),
        *((leaf, partial(leaf_signed_anew, index)) for index, leaf in enumerate(leaves)),
    ]


def fuzz(target: str, scratch: Path, seed: int, runs: int) -> None:
    """libFuzzer ends the process, so each target has one of its own."""
    with closing(Ledger(scratch / "ledger")) as ledger:
        make = {"notes": notes, "proofs": proofs, "receipts": receipts, "bundles": bundles}[target]
        cases = make(ledger, fill(ledger), scratch)
    for each in gc.get_objects():
        if type(each) is FunctionType and PARSERS.match(each.__module__ or ""):
            atheris.instrument_func(each)
    (corpus := scratch / "corpus").mkdir()
    for number, (genuine, check) in enumerate(cases):
        check(genuine)  # The control: a genuine one is accepted.
        (corpus / str(number)).write_bytes(bytes([number]) + genuine)

    def one_input(data: bytes) -> None:
        with suppress(QuietusError):
            cases[data[0] % len(cases) if data else 0][1](data[1:])

    def mutated(data: bytes, limit: int, seed: int) -> bytes:
        rng = Random(seed)
        if rng.random() < 0.3:  # Or the corpus would drift away from what is nearly genuine.
            data = bytes([number := rng.randrange(len(cases))]) + cases[number][0]
        if data[1:2] in (b"{", b"[") and rng.random() < 0.5:
            return (data[:1] + edited_json(rng, data[1:]))[:limit]
        return data[:1] + atheris.Mutate(data[1:], limit - 1)

    limits = f"-seed={seed}", f"-runs={runs}", f"-timeout={HANG_SECONDS}", "-max_len=65536"
    arguments = [sys.argv[0], str(corpus), *limits, f"-artifact_prefix={scratch}/failed-"]
    atheris.Setup(arguments, one_input, custom_mutator=mutated)
    atheris.Fuzz()


def outcome(target: str, seed: int, runs: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(dir="/dev/shm" if Path("/dev/shm").is_dir() else None) as scratch:
        command = [sys.executable, __file__, target, f"--seed={seed}", f"--runs={runs}", "--inside", scratch]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        inputs = [repr(path.read_bytes()) for path in Path(scratch).glob("failed-*")]
    if not done.returncode and (last := re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", done.stderr)):
        return {"runs": int(last[1]), "edges": int(last[2]), "violation": None}
    return {"runs": 0, "edges": 0, "violation": "\n".join([done.stderr[-600:], done.stdout[-2500:], *inputs])}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", nargs="?", choices=list(RUNS), help="by default, all")
    parser.add_argument("--seed", type=int, default=1, help="from 1")
    parser.add_argument("--runs", type=int, help="for each target")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.seed < 1 or (options.runs or 0) < 0:
        parser.error("the seed and the runs count from 1")
    if options.inside:
        fuzz(options.target, options.inside, options.seed, options.runs)
    targets = [options.target] if options.target else RUNS
    results = {target: outcome(target, options.seed, options.runs or RUNS[target]) for target in targets}
    if options.json:
        print(json.dumps(results))
    else:
        for target, result in results.items():
            print(f"{target:9}{result['runs']:8} runs{result['edges']:6} edges ", result["violation"] or "ok")
    return any(result["violation"] for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
