"""Lists what the installed Quietus offers to its users, one fact to a line.

Each fact is found as a user would find it: by importing, by `--help`, or by asking a running server.
An object is named after the call that returns it, since its class is free to be renamed.

    python surface.py SECTION [SOURCE]                # with SOURCE, only what the manual there names
    uv run tests/compatibility/surface.py --write     # add the list of each release that has none
"""

import dataclasses
import enum
import inspect
import json
import os
import pkgutil
import re
import subprocess
import sys
import tempfile
import tomllib
import traceback
import typing
from contextlib import chdir, suppress
from functools import cache
from importlib import import_module, metadata
from pathlib import Path

import httpx
from application import AT_ONCE, Notes, open_notes, remember
from releases import HERE, RELEASES, THIS_PYTHON
from releases import install as install_release

from quietus.governance.evidence import write_evidence
from quietus.wrap import (
    Adapter,
    Copy,
    Preview,
    QuietusError,
    Receipt,
    RetentionRule,
    SubjectForgottenError,
    governor,
    install,
)

MODULES = (
    "quietus.wrap",
    "quietus.governance",
    "quietus.governance.evidence",
    "quietus.ledger",
    "quietus.cli.offline",
)
MADE_BY_USERS = ("Adapter", "Copy", "Governor", "Ledger", "RetentionRule")
"""The constructors of the other classes are private."""
SERVICES = ("Governor", "Governor.holds", "Governor.requests", "Installation", "Ledger")
NAMESAKES = ("Ledger.read", "Ledger.commit", "Ledger.location", "Ledger.journal")
"""The manual has these words, but for something else."""
NOT_IN_OPENAPI = ("/healthz", *(f"/v1/wrap/{end}" for end in ("ready", "metrics", "docs", "console")))
CONFIG = 'stores.notes = {kind = "python", factory = "application:Notes"}\n'


# Python


def python():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            yield f"{module.__name__}: exports {name}"
            value = getattr(module, name)
            if inspect.isfunction(value) or name in MADE_BY_USERS:
                yield from parameters(f"{name}()", value)
            if isinstance(value, enum.EnumType):
                yield from (f"{name}: has {each.name} = {str(each)!r}" for each in value)
            elif isinstance(value, type) and issubclass(value, Exception):
                bases = [base.__name__ for base in value.__mro__[1:-2]]
                yield from (f"{name}: is a {base}" for base in bases)
                yield f"{name}: has the code {value.code}"
    for name, value in objects().items():
        yield from members(name, value)


def objects():
    """Return one of each object that the manual's calls give, with no field left empty."""
    notes = open_notes(store := Notes())
    keeper, memory = governor(notes), remember(notes, "ada", actor="bot", valid_from="2026-03-01")
    remember(notes, "team", derives_from=[memory])
    remember(notes, "bob", tags=["old"])
    found = {
        "Governor": keeper,
        "Governor.holds": keeper.holds,
        "Governor.requests": keeper.requests,
        "Ledger": keeper.ledger,
        "Adapter": Adapter("notes", calls={}, delete=print),
        "Copy": Copy("notes", print),
        "RetentionRule": RetentionRule(30),
        "Governor.baseline()": keeper.baseline(["ada"]),
        "Governor.cite()": keeper.cite(store.get_all("ada")),
        "Governor.provenance()": keeper.provenance(memory),
        "Governor.as_of()": keeper.as_of("2999-01-01", subject_id="ada"),
        "Governor.timeline()": keeper.timeline("ada"),
        "Governor.export()": keeper.export("ada"),
        "Governor.doctor()": keeper.doctor(),
        "Governor.instances()": keeper.instances(),
        "Governor.apply_retention()": keeper.apply_retention([RetentionRule(AT_ONCE, tag="old")]),
        "Governor.holds.add()": keeper.holds.add("bob", reason="case 17"),
        "Governor.requests.submit()": keeper.requests.submit("R-1", "ada"),
        "Preview": keeper.forget("ada", dry_run=True),
    }
    store.add("written without Quietus", user_id="ada")
    found["Governor.drift()"] = keeper.drift(["ada"])
    [answer] = found["Governor.requests.run()"] = list(keeper.requests.run())
    found["Receipt"] = answer.receipt
    found["Evidence"] = write_evidence(keeper.ledger, "bundle")
    found["Ledger.entries()"] = list(keeper.ledger.entries())[:1]
    found["Ledger.verify()"] = keeper.ledger.verify(anchors=["not a checkpoint"])
    try:
        remember(notes, "ada")
    except SubjectForgottenError as error:
        found["SubjectForgottenError"] = error
    with install() as installation:
        return {**found, "Installation": installation, "a wrapped client": notes}


def members(owner, value):
    if isinstance(value, list | tuple):
        for item in value:
            yield from members(f"{owner}[]", item)
        return
    fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    if owner == "a wrapped client":
        yield from (f"{owner}: has {name}" for name in ("forget", "forget_memory") if hasattr(value, name))
        return
    for method, use in (("__enter__", "works in a with statement"), ("__getitem__", "can be subscripted")):
        if hasattr(value, method):
            yield f"{owner}: {use}"
    for name in dict.fromkeys([*fields, *dir(value)]):
        if name.startswith("_") or hasattr(Exception, name) or not is_documented(owner, name, fields):
            continue
        yield f"{owner}: has {name}"
        member = getattr(value, name)
        first = member[0] if isinstance(member, list | tuple) and member else member
        if inspect.ismethod(member):
            yield from parameters(f"{owner}.{name}()", member)
        elif is_part_of_a_result(owner, first):
            yield from members(f"{owner}.{name}", member)


def is_part_of_a_result(owner, value):
    """False for what `objects()` lists under a name of its own, and for the inner parts of those."""
    has_own_name = isinstance(value, Receipt | Preview)
    is_ours = type(value).__module__.startswith("quietus.") and not isinstance(value, enum.Enum)
    return is_ours and not has_own_name and owner not in SERVICES


def is_documented(owner, name, fields):
    """Only a release's list is narrowed to its manual. Today's has every name."""
    if not (source := "".join(sys.argv[2:])):
        return True
    is_plainly_offered = name in fields or name in ("to_dict", "to_json") or owner in ("Receipt", "Governor")
    return is_plainly_offered or (name in words_in_code(source) and f"{owner}.{name}" not in NAMESAKES)


@cache
def words_in_code(source):
    manual = "\n".join(
        page.read_text() for page in [Path(source, "README.md"), *Path(source).glob("docs/**/*.md")]
    )
    return set(re.findall(r"\w+", " ".join(re.findall(r"```python\n.*?```|`[^`\n]+`", manual, re.DOTALL))))


def parameters(owner, function):
    yield f"{owner}: can be called"
    for position, each in enumerate(inspect.signature(function).parameters.values(), 1):
        if each.kind is each.VAR_KEYWORD:
            annotation = each.annotation
            options = typing.get_args(annotation)[0].__annotations__ if typing.get_args(annotation) else None
            yield from (f"{owner}: takes {name}=" for name in options or forwarded_options(function))
        elif each.kind is each.VAR_POSITIONAL:
            yield f"{owner}: takes any number of arguments from position {position}"
        else:
            if each.kind is not each.POSITIONAL_ONLY:
                yield f"{owner}: takes {each.name}="
            if each.kind is not each.KEYWORD_ONLY:
                yield f"{owner}: takes {each.name} at position {position}"
            if each.default is each.empty:
                yield f"{owner}: requires {each.name}"


def forwarded_options(method):
    """`aforget(**options)` takes the keywords of `forget`."""
    twin = getattr(method.__self__, method.__name__.removeprefix("a"), method)
    return [
        name for name, each in inspect.signature(twin).parameters.items() if each.kind is each.KEYWORD_ONLY
    ]


# The command line


def run(*arguments, **variables):
    """Return the status and both outputs of `quietus`, run in a fork to spare each command its imports."""
    main = entry_point()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        if not (child := os.fork()):
            try:
                os.dup2(output.fileno(), 1)
                os.dup2(errors.fileno(), 2)
                os.environ.update(variables)
                sys.argv = ["quietus", *arguments]
                main()
            except SystemExit as done:
                os._exit(int(done.code or 0))
            finally:
                os.write(2, traceback.format_exc().encode())
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        output.seek(0), errors.seek(0)
        return status, output.read(), errors.read()


@cache
def entry_point():
    return metadata.entry_points(group="console_scripts")["quietus"].load()


def commands(*words):
    owner, (status, text, errors) = " ".join(["quietus", *words]), run(*words, "--help")
    assert status == 0, errors
    yield f"{owner}: can be called"
    for position, (name, needed) in enumerate(entries_under("Arguments", text), 1):
        yield f"{owner}: takes an argument at position {position}"
        if "..." in name:
            yield f"{owner}: takes any number of arguments from position {position}"
        if needed:
            yield f"{owner}: requires the argument at position {position}"
    for usage, needed in entries_under("Options", text):
        for flag in re.findall(r"(?<![\w%-])--?[a-z][\w-]*", usage):
            yield f"{owner}: takes {flag}{' VALUE' * (not usage.split()[-1].startswith('-'))}"
            if "|" in usage:
                yield from (
                    f"{owner}: takes {flag} {each}" for each in re.findall(r"[\w-]+", usage.split()[-1])
                )
            if needed:
                yield f"{owner}: requires {flag}"
    for name, _ in entries_under("Commands", text):
        yield from commands(*words, name)


def entries_under(heading, text):
    """Return the first column of each entry in one section of a help text, and whether it is required."""
    section = text.partition(f"\n{heading}:\n")[2].partition("\n\n")[0]
    entries = re.split(r"^  (?=\S)", section, flags=re.MULTILINE)[1:]
    return [(re.split(r"  |\n", entry)[0], "required]" in entry) for entry in entries]


# HTTP and MCP


def routes():
    Path("quietus.toml").write_text(CONFIG)
    with THIS_PYTHON.serving("--no-auth") as url, httpx.Client(base_url=url) as client:
        document = client.get("/v1/wrap/openapi.json").json()
        for path in NOT_IN_OPENAPI:
            if client.get(path, follow_redirects=True).is_success:
                yield f"GET {path}: can be called"
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield f"{(owner := f'{method.upper()} {path}')}: can be called"
            for each in operation.get("parameters", ()):
                yield f"{owner}: takes {each['name']} in the {each['in']}"
                if each.get("required"):
                    yield f"{owner}: requires {each['name']} in the {each['in']}"
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
            yield from fields(owner, body.get("schema", {}), document, " in the body")


def fields(owner, schema, document, where=""):
    for each in alternatives(schema, document):
        for name, field in each.get("properties", {}).items():
            yield f"{owner}: takes {name}{where}"
            for alternative in alternatives(field, document):
                yield from (
                    f"{owner}: takes {name} = {value}{where}" for value in alternative.get("enum", ())
                )
        yield from (f"{owner}: requires {name}{where}" for name in each.get("required", ()))


def alternatives(schema, document):
    """Yield the plain JSON schemas that a reference or a union stands for."""
    if "$ref" in schema:
        target = document
        for step in schema["$ref"].split("/")[1:]:
            target = target[step]
        yield from alternatives(target, document)
    for each in schema.get("anyOf", ()):
        yield from alternatives(each, document)
    yield schema


def tools():
    run("init")
    for tool in list_tools("--name", "agent", "--role", "admin"):
        yield f"{(owner := 'the tool ' + tool['name'])}: can be called"
        yield from fields(owner, tool["inputSchema"], tool["inputSchema"])


def list_tools(*arguments, **variables):
    """Return what `quietus mcp` lists, which is nothing if it does not start."""
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/list"},
    ]
    command, pipes = [THIS_PYTHON.programs / "quietus", "mcp", *arguments], subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipes, stdout=pipes, text=True, env=os.environ | variables
    ) as server:
        server.stdin.writelines(json.dumps({"jsonrpc": "2.0", **each}) + "\n" for each in messages)
        server.stdin.flush()
        answers = map(json.loads, server.stdout)
        return next((answer["result"]["tools"] for answer in answers if answer.get("id") == 2), [])


def errors():
    """The codes of Quietus's exceptions, and the status and code that HTTP gives for each mistake."""
    for package in ("ledger", "governance"):
        path = import_module(f"quietus.{package}").__path__
        for module in pkgutil.walk_packages(path, f"quietus.{package}."):
            with suppress(ImportError):  # It needs an extra.
                import_module(module.name)
    classes = [QuietusError]
    for each in classes:
        classes += each.__subclasses__()
        if is_documented("", each.code, ()):
            yield f"an error: has the code {each.code}"

    Path("quietus.toml").write_text(CONFIG)
    run("init")
    run("hold", "add", "held", "--reason", "case 17")
    tokens = {role: run("token", "create", role, "--role", role)[1].strip() for role in ("read", "admin")}
    with THIS_PYTHON.serving("--max-body-bytes", "1000") as url:

        def post(path, token=tokens["admin"], key=None, **body):
            headers = {"authorization": f"Bearer {token}", **({"idempotency-key": key} if key else {})}
            return client.post(path, json=body, headers=headers)

        with httpx.Client(base_url=f"{url}/v1/wrap", timeout=60) as client:
            post("forget", key="first", subject_id="ada")
            post("requests", reference="R-1", email="bob@example.org")
            answers = {
                "an unknown token": post("forget", token="unknown", subject_id="bob"),
                "a weak role": post("forget", token=tokens["read"], subject_id="bob"),
                "no such route": post("no-such-route"),
                "another method": post("key"),
                "a large body": post("add", text="x" * 2000, subject_id="bob"),
                "an unknown field": post("forget", subject_id="bob", colour="red"),
                "a wildcard": post("forget", subject_id="*"),
                "a held subject": post("forget", subject_id="held"),
                "another manifest": post("forget", subject_id="bob", expected_manifest="0" * 64),
                "a taken reference": post("requests", reference="R-1", email="eve@example.org"),
                "a reused key": post("forget", key="first", subject_id="bob"),
                "a forgotten subject": post("add", text="again", subject_id="ada"),
            }
            post("readmit", subject_id="ada")
            answers["a key after a readmission"] = post("forget", key="first", subject_id="ada")
            Path("notes.json").write_text("not JSON")
            answers["a search in a broken store"] = post("search", query="tea", subject_id="bob")
            answers["a forget in a broken store"] = post("forget", subject_id="bob", timeout=0.2)
    for mistake, answer in answers.items():
        yield f"HTTP: answers {mistake} with {answer.status_code} {answer.json()['code']}"


# Settings


def settings():
    """An unknown setting is an error, so a file that is accepted shows that each of its settings is known."""
    text = (HERE / "settings.toml").read_text()
    own = 'keys = "keys"\nexpect_key = "{}"\nadmin_token_env = "ADMIN"\nmcp_token_env = "MCP"\nport = 8000\n'
    tenant = "[tenants.acme]\n" + own.format(run("keygen", "keys")[1].strip())
    tenant += re.sub(r"^\[", "[tenants.acme.", text.replace('ledger"', 'acme"'), flags=re.MULTILINE)
    run(
        "init",
        "--ledger",
        "acme",
        QUIETUS_SIGNING_KEY_FILE="keys/signing.key",
        QUIETUS_ROOT_KEY_FILE="keys/root.key",
    )
    tenant = tenant.replace('"journal"', '"acme-journal"')
    Path("unknown.toml").write_text('ledger = "other"\ncolour = "red"')
    assert run("init", "--config", "unknown.toml")[0] == 2
    for content, arguments in ((text, ()), (tenant, ("--tenant", "acme"))):
        Path("quietus.toml").write_text(content)
        status, _, complaint = run("init", "--config", "quietus.toml", *arguments)
        assert status == 0, complaint
        yield from (f"quietus.toml: takes {name}" for name in setting_names(tomllib.loads(content)))


def setting_names(table, prefix=""):
    for name, value in table.items():
        value = value[0] if isinstance(value, list) else value
        if isinstance(value, dict) and prefix != "tenants.acme.":
            yield from setting_names(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}"


def variables():
    """A variable is listed if setting it has the effect that the manual gives it."""

    def key_of(*arguments, **variables):
        return run("key", *arguments, **variables)[1]

    def uses_supplied_keys(ledger, **variables):
        run("init", "--ledger", ledger, **variables)
        return key_of("--ledger", ledger, **variables) == supplied and not Path(ledger, "root.key").exists()

    Path("quietus.toml").write_text(CONFIG)
    Path("other.toml").write_text('ledger = "other"')
    Path("tenants.toml").write_text('tenants.acme.ledger = "other"')
    del os.environ["QUIETUS_LEDGER"]
    run("init", "--ledger", "other")
    other, supplied = key_of("--ledger", "other"), run("keygen", "keys")[1]
    assert other
    works = {
        "LEDGER": key_of(QUIETUS_LEDGER="other") == other,
        "CONFIG": key_of(QUIETUS_CONFIG="other.toml") == other,
        "TENANT": key_of("--config", "tenants.toml", QUIETUS_TENANT="acme") == other,
    }
    files = {f"{key.upper()}_KEY": Path(f"keys/{key}.key") for key in ("signing", "root")}
    for ledger, values in {
        "by-file": {f"{name}_FILE": str(file) for name, file in files.items()},
        "by-text": {name: file.read_text() for name, file in files.items()},
    }.items():
        used = uses_supplied_keys(ledger, **{f"QUIETUS_{name}": value for name, value in values.items()})
        works |= dict.fromkeys(values, used)

    os.environ["QUIETUS_LEDGER"] = "other"
    works["EXPECT_KEY"] = [key_of(QUIETUS_EXPECT_KEY=key) for key in (other, supplied)] == [other, ""]
    works["DEBUG"] = ["Traceback" in run("receipts", "*", QUIETUS_DEBUG=on)[2] for on in ("1", "")] == [
        True,
        False,
    ]
    works["MCP_TOKEN"] = bool(list_tools(QUIETUS_MCP_TOKEN=run("token", "create", "agent")[1].strip()))
    os.environ["QUIETUS_ADMIN_TOKEN"] = token = "0123456789abcdef" * 4
    with THIS_PYTHON.serving() as url:
        answer = httpx.get(f"{url}/v1/wrap/holds", headers={"authorization": f"Bearer {token}"})
    works["ADMIN_TOKEN"] = answer.is_success
    run("readmit", "ada", QUIETUS_JOURNAL="journal")
    works["JOURNAL"] = Path("journal").exists()
    yield from (f"the environment: takes QUIETUS_{name}" for name, worked in works.items() if worked)


SECTIONS = {each.__name__: each for each in (python, commands, routes, tools, errors, settings, variables)}


def print_section(name):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for variable in [each for each in os.environ if each.startswith("QUIETUS_")]:
            del os.environ[variable]
        os.environ.update(HOME=folder, QUIETUS_LEDGER=f"{folder}/ledger", PYTHONPATH=str(HERE))
        facts = sorted(set(SECTIONS[name]()))
    print(*facts, sep="\n")


def write_missing_lists():
    for commit in RELEASES:
        if not (lists := HERE / "released" / commit).exists():
            with tempfile.TemporaryDirectory() as folder:
                release = install_release(commit, Path(folder))
                texts = {section: release.surface(section) for section in SECTIONS}
            lists.mkdir()
            for section, text in texts.items():
                (lists / f"{section}.txt").write_text(text)


if __name__ == "__main__":
    write_missing_lists() if sys.argv[1] == "--write" else print_section(sys.argv[1])
