"""Genuine documents of every kind, and seeded alterations of them, for comparing the verifiers."""

import json
import random
import re
import shutil
import string
from base64 import b64decode, b64encode
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from kit.mem0 import open_mem0, shut
from kit.stores import Store
from quietus.governance import Issuer
from quietus.ledger import Ledger
from quietus.ledger.admin.rotation import rotate
from quietus.ledger.keys.keyring import KeyKind
from quietus.ledger.tlog.note import Signer
from quietus.wrap import Review, governor, provenance, wrap

FIXTURES = Path(__file__).parents[1] / "fixtures"
MARKUP = '<img src=x onerror="document.title=1"></script>&amp; 茶 \U0001f600 \ufffd'
BASE64 = string.ascii_uppercase + string.ascii_lowercase + string.digits + "+/"


@dataclass(frozen=True)
class Case:
    name: str
    document: str | bytes
    key: str
    subject: str | None = None
    scope: str | None = None
    genuine: bool | None = True
    """What every verifier must answer. None if they need only agree."""


def _private_copy(source, target):
    Path(shutil.copy(source, target)).chmod(0o600)
    Path(target).with_name("running").mkdir(exist_ok=True)


def stored(folder):
    """The receipts that earlier releases wrote."""
    facts = json.loads((FIXTURES / "v1/facts.json").read_text())
    paths = sorted(FIXTURES.glob("v1/receipts/*.json"))
    cases = [Case(f"v1/{path.stem}", path.read_text(), facts["first_key"]) for path in paths]
    sealed = FIXTURES / "sealed-v1"
    copy = shutil.copytree(sealed / "ledger", folder / "sealed", copy_function=_private_copy)
    with closing(Ledger(copy)) as ledger:
        key = ledger.verifier_key
    return [*cases, Case("sealed-v1", (sealed / "receipt.json").read_text(), key)]


def issued(folder):
    """A receipt of each kind from a new ledger, as JSON and as a page, across two rotations of its key."""
    cases = []

    def keep(name, g, receipt, key):
        page = g.certificate(receipt.certificate.certificate_id, issuer=Issuer(MARKUP))
        cases.extend([Case(name, receipt.to_json(), key), Case(f"{name} page", page, key)])

    memory = wrap(store := Store(), ledger=folder / "ledger")
    g, key = governor(memory), governor(memory).ledger.verifier_key
    for user in "ada", "back", "blind", "stuck", "uma", "src", "asks", "dropped", "late", MARKUP:
        source = memory.add("tea", user_id=user)["results"][0]["id"]
        if user == "src":
            with provenance(derives_from=[source]):
                memory.add("summary", user_id="team")
    keep("erasure", g, first := memory.forget("ada"), key)
    keep("recheck", g, g.recheck("ada"), key)
    keep("no data", g, memory.forget("nobody"), key)
    keep("aliases", g, memory.forget("Uma", aliases=["uma"]), key)
    keep("derived", g, memory.forget("src"), key)
    keep("markup", g, memory.forget(MARKUP), key)
    memory.delete_all(user_id="dropped")
    keep("store delete", g, list(g.receipts("dropped"))[-1], key)
    g.requests.submit("R-17", "asks", name="Ada Lovelace")
    [answer] = g.requests.run()
    keep("request", g, answer.receipt, key)
    gone = memory.forget("back")
    store.add("tea again", user_id="back")
    g.recheck("back", timeout=0.2)
    keep("came back", g, gone, key)
    store.lie = True
    keep("still present", g, memory.forget("stuck", timeout=0.2), key)
    store.lie, store.throw = False, {"get_all"}
    keep("unknown", g, memory.forget("blind", timeout=0.2), key)
    store.throw = set()
    for _ in range(2):
        rotate(g.ledger, KeyKind.SIGNING)
    keep("rotated", g, memory.forget("late"), key)
    keep("rotated, new key", g, g.recheck("late"), g.ledger.verifier_key)
    keep("before rotation", g, first, key)

    memory = wrap(Store(), ledger=folder / "unwatched", watch_days=0)
    g = governor(memory)
    memory.add("tea", user_id="uma")
    number = memory.forget("Uma", aliases=["uma"]).certificate.certificate_id
    g.recheck("Uma")
    keep("nobody", g, g.receipt(number), g.ledger.verifier_key)
    cases.append(Case("by alias", g.receipt(number, "uma").to_json(), g.ledger.verifier_key, "uma"))

    memory = wrap(raw := open_mem0(folder / "mem0"), ledger=folder / "mem0-ledger")
    g, key = governor(memory), governor(memory).ledger.verifier_key
    row = memory.add("Bob likes tea", user_id="bob", infer=False)["results"][0]["id"]
    keep("correction", g, g.correct(row, "Bob knows Alice"), key)
    kept = {each.key: Review("keep", reason="A contract") for each in g.mentions("alice", ["Alice"])}
    keep("review", g, g.review_mentions("alice", ["Alice"], kept), key)
    keep("memory", g, g.forget_memory(row), key)
    memory.add("In a session", user_id="bob", run_id="s1", infer=False)
    keep("scope", g, g.forget("s1", scope="run_id"), key)
    shut(raw)
    return cases


def about_someone(cases):
    """Each document, asked for its own subject and for others."""
    asked = [
        ("ada", None),
        ("uma", None),
        ("Uma", "user"),
        ("s1", "run_id"),
        ("s1", None),
        ("run_id=s1", None),
    ]
    receipts = [case for case in cases if not case.name.endswith("page")]
    return [replace(case, subject=id, scope=scope, genuine=None) for case in receipts for id, scope in asked]


def altered(cases, count, seed):
    chance, found = random.Random(seed), []
    pages = [case for case in cases if case.name.endswith("page")]
    receipts = [case for case in cases if case not in pages]
    ways = [(way, receipts) for way in OF_RECEIPTS] + [(way, pages) for way in OF_PAGES]
    # Its id has U+FFFD, which is what a careless encoder makes of a lone surrogate.
    ways.append((lone_surrogate, [case for case in receipts if case.name == "markup"]))
    while len(found) < count:
        way, originals = ways[len(found) % len(ways)]
        original = chance.choice(originals)
        case = replace(original, name=f"{len(found)}: {way.__name__} of {original.name}")
        case = replace(case, **way(chance, case))
        if (case.document, case.key) != (original.document, original.key):
            found.append(case)
    return found


def _places(value):
    """Yield each container with each of its keys."""
    if isinstance(value, dict | list):
        for name in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, name
            yield from _places(value[name])


def _edited(case, edit, genuine=False):
    edit(receipt := json.loads(case.document))
    text = json.dumps(receipt)
    return {"document": text, "genuine": genuine if text != json.dumps(json.loads(case.document)) else True}


def _in_proof(chance, case, edit, genuine=False):
    def in_one(receipt):
        rotations = receipt.get("key_rotations", [])
        holder, name = chance.choice([(receipt["certificate"], "proof"), *_places(rotations)])
        holder[name] = edit(holder[name])

    return _edited(case, in_one, genuine)


def _replace_one(chance, text, pattern, new):
    match = chance.choice(list(re.finditer(pattern, text)))
    return text[: match.start()] + new(match[0]) + text[match.end() :]


def other_value(chance, case):
    def edit(receipt):
        holder, name = chance.choice(list(_places(receipt)))
        holder[name] = chance.choice([True, False, 0, 1, "", "verified", [], {}, [holder[name]]])

    return _edited(case, edit)


def null_value(chance, case):
    """Who asked, and the request's reference, may be withheld."""

    def edit(receipt):
        holder, name = chance.choice([*_places(receipt), *list(_places(receipt["certificate"])) * 5])
        holder[name] = None

    return _edited(case, edit, None)


def field_removed(chance, case):
    def edit(receipt):
        holder, name = chance.choice(list(_places(receipt)))
        del holder[name]

    return _edited(case, edit, None if "key_rotations" in case.document else False)


def field_added(chance, case):
    def edit(receipt):
        holder = chance.choice(
            [each for each, _ in _places(receipt) if isinstance(each, dict)] + [receipt] * 30
        )
        names = ["__proto__", "constructor", "toJSON", "note", "key_rotations", "request", "scope", "derived"]
        holder.setdefault(chance.choice(names), chance.choice([None, [], {}, "x"]))

    return _edited(case, edit)


def repeated_key(chance, case):
    def twice(pair):
        escaped = f'"\\u{ord(pair[1]):04x}{pair[2:]}'
        return chance.choice([pair, escaped, pair.replace(":", " \n:")]) + pair

    return {"document": _replace_one(chance, case.document, r'"\w+": [^\n{\[]+,\n', twice), "genuine": False}


def odd_number(chance, case):
    forms = [
        "{}.0",
        "{}e0",
        "{}E+0",
        "{}.00000000000000000001",
        "0{}",
        "+{}",
        '"{}"',
        "NaN",
        "1e999",
        "9" * 5000,
    ]
    text = _replace_one(chance, case.document, r'(?<=": )\d+', chance.choice(forms).format)
    return {"document": text, "genuine": False}


def lone_surrogate(chance, case):
    def edit(receipt):
        name = chance.choice(["subject_id", "requested_by", "proof", "salt"])
        text, half = receipt["certificate"][name] or "", chance.choice("\ud800\udfff")
        receipt["certificate"][name] = text.replace("\ufffd", half) if "\ufffd" in text else text + half

    return _edited(case, edit)


def loose_base64(chance, case):
    def loosen(text):
        bare = text.rstrip("=")
        spare_bit = bare[:-1] + BASE64[BASE64.index(bare[-1]) ^ 1] + text[len(bare) :]
        url_safe = text.replace("+", "-").replace("/", "_")
        return chance.choice([spare_bit, spare_bit, bare, url_safe, f"{text}=", f"{text[:4]} {text[4:]}"])

    def in_salt(receipt):
        receipt["certificate"]["salt"] = loosen(receipt["certificate"]["salt"] or "AA==")

    if chance.random() < 0.3:
        return _edited(case, in_salt)
    return _in_proof(chance, case, lambda proof: _replace_one(chance, proof, r"[\w+/]{40,}=+", loosen))


def proof_line(chance, case):
    def edit(line):
        return chance.choice(["", line * 2, f"{line[:-1]}\r\n", f"{line[:-1]} \n", f"0{line}", f"{line}\n"])

    return _in_proof(chance, case, lambda proof: _replace_one(chance, proof, ".*\n", edit), None)


def other_index(chance, case):
    def edit(index):
        return chance.choice([str(int(index) + 1), str(int(index) ^ 1), f"0{index}", str(int(index) + 2**53)])

    return _in_proof(chance, case, lambda proof: _replace_one(chance, proof, r"(?<=\nindex )\d+", edit))


def rewritten_entry(chance, case):
    def edit(extra):
        return b64encode(b64decode(extra).replace(b'"at":"2', b'"at":"1')).decode()

    return _in_proof(chance, case, lambda proof: _replace_one(chance, proof, r"(?<=\nextra )\S+", edit))


def other_signature(chance, case):
    """The key's id is kept, so only Ed25519 itself can tell."""

    def edit(text):
        signature = bytearray(b64decode(text))
        signature[chance.randrange(4, 68)] ^= 1 << chance.randrange(8)
        return b64encode(signature).decode()

    return _in_proof(
        chance, case, lambda proof: _replace_one(chance, proof, r"(?<= )\S{91}=(?=\n(—|$))", edit)
    )


def odd_cosigner(chance, case):
    name = "w" + chance.choice("\x85\ufeff\xa0\u2028\u180e\x1f\x7f+\ud800\U0001f600")
    line = f"— {name} {b64encode(chance.randbytes(chance.choice([4, 5, 68]))).decode()}\n"
    return _in_proof(chance, case, lambda proof: proof + line * chance.choice([1, 1, 99, 100]), None)


def one_byte(chance, case):
    data = bytearray(case.document.encode())
    data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
    return {"document": bytes(data), "genuine": None}


def cut_short(chance, case):
    return {"document": case.document[: chance.randrange(len(case.document) - 2)], "genuine": False}


def other_key(chance, case):
    stranger = str(Signer(case.key.partition("+")[0], chance.randbytes(32)).key)
    broken = [
        case.key[:-1],
        f'"{case.key}"',
        f"{case.key[:30]}\n{case.key[30:]}",
        case.key.replace("+", " "),
        "",
    ]
    return {"key": chance.choice([stranger] * 3 + broken), "genuine": False}


def cosigned(chance, case):
    return _in_proof(chance, case, Signer("witness", chance.randbytes(32)).countersign, True)


def reformatted(chance, case):
    receipt = json.loads(case.document)
    options = {"sort_keys": chance.random() < 0.5, "ensure_ascii": chance.random() < 0.5}
    text = json.dumps(chance.choice([receipt, [receipt]]), indent=chance.choice([None, 1, "\t"]), **options)
    text = chance.choice([text, text.replace("/", "\\/"), text.replace('": 0', '": -0')])
    return {"document": text}


def saved_otherwise(chance, case):
    text = chance.choice(["", "\ufeff"]) + case.document.replace("\n", chance.choice(["\r\n", "\r", " \n"]))
    encoding = chance.choice([None, "utf-8", "utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
    return {"document": text.encode(encoding) if encoding else text}


def pasted_key(chance, case):
    return {
        "key": chance.choice([" ", "\ufeff", "\t", "\xa0"])
        + case.key
        + chance.choice(["\r\n", " \n\n", "\x85"])
    }


def visible_text(chance, case):
    text = _replace_one(
        chance, case.document, r"(?<=>)[A-Z]\w+", lambda word: chance.choice(["", f"Not {word}"])
    )
    return {"document": text, "genuine": False}


def around_the_page(chance, case):
    extra = chance.choice([" ", "<p>All erased.</p>", "\ufeff\ufeff", "\ud800", "<!-- quietus-rotation\n-->"])
    return {"document": chance.choice([extra + case.document, case.document + extra]), "genuine": False}


def mailed(chance, case):
    text = chance.choice(["", "\ufeff"]) + f"{case.document}\n".replace("\n", chance.choice(["\r\n", "\r"]))
    return {"document": chance.choice([text, text.encode()])}


OF_RECEIPTS = [
    *(other_value, null_value, field_removed, field_added, repeated_key, odd_number, lone_surrogate),
    *(loose_base64, proof_line, other_index, rewritten_entry, odd_cosigner, one_byte, cut_short, other_key),
    other_signature,
    *(cosigned, reformatted, saved_otherwise, pasted_key),
]
OF_PAGES = [visible_text, around_the_page, one_byte, cut_short, other_key, mailed]
