"""The manual's commands and flags are the program's, and it leaves none out."""

import json
import re
import shlex

import pytest
from typer.main import get_command

from kit import manual
from quietus.cli.app import UsageError, app

PROGRAM = get_command(app)
_CALL = re.compile(r"(?:(?:^|[|&;] )(?:\w+=\S+ |uv run )*quietus|^docker run .*quietus:\d\S*) +([^|>&;]+)")


def descend(words):
    """The command that the first words name, and the words after them."""
    command = PROGRAM
    while words and words[0] in getattr(command, "commands", ()):
        command, words = command.commands[words[0]], words[1:]
    return command, words


def every_command(command=PROGRAM, path=()):
    for name, each in getattr(command, "commands", {}).items():
        yield from every_command(each, (*path, name))
    if not hasattr(command, "commands"):
        yield " ".join(path), command


def flags_of(command):
    return {flag for each in command.params for flag in each.opts if flag.startswith("--")}


def parse(words):
    """As the program does, short of running the command."""
    command, rest = descend(words)
    assert not hasattr(command, "commands") or rest == ["--version"], f"no such command: {words}"
    command.make_context("quietus", rest)


def invocations(script):
    """The words after each `quietus`, or after its image's name. An inner `$(...)` is one of them too."""
    script = script.replace("\\\n", " ")
    inner = re.compile(r"\$\(([^()]*)\)")
    for line in [*inner.findall(script), *inner.sub("value", script).splitlines()]:
        if found := _CALL.search(line):
            yield shlex.split(found[1], comments=True)


def spans(page):
    """Each piece of code in its sentences and tables."""
    return [" ".join(each.split()) for each in re.findall(r"`([^`]+)`", manual.prose(page))]


@pytest.mark.parametrize("page", manual.pages_with("sh"))
def test_every_command_in_a_shell_block_parses(page):
    for block in manual.blocks(page, "sh"):
        for words in invocations(block):
            parse(words)


@pytest.mark.parametrize(
    "line",
    [
        "quietus erase u1",
        "quietus hold lift H-1",
        "A=b quietus forget u1 --dryrun",
        'echo "$(quietus forget)"',
        "docker run quietus:0.1.0 \\\n  serve --workers many",
    ],
)
def test_a_wrong_line_would_be_noticed(line):
    [words] = invocations(line)
    with pytest.raises((AssertionError, UsageError)):
        parse(words)


def test_the_mcp_configuration_parses():
    [block] = manual.blocks("docs/reference/mcp.md", "json")
    parse(json.loads(block)["mcpServers"]["quietus"]["args"])


@pytest.mark.parametrize("page", manual.PAGES)
def test_a_command_in_a_sentence_exists_and_takes_its_flags(page):
    for span in spans(page):
        command, rest = descend(span.removeprefix("quietus ").split())
        if span.startswith("quietus ") and hasattr(command, "commands"):
            assert rest in ([], ["--version"], ["--help"]), span
        elif command is not PROGRAM:
            assert set(re.findall(r"--[\w-]+", span)) <= flags_of(command) | {"--help"}, span


def test_the_table_of_commands_names_each():
    named = {" ".join(each.split()[:n]) for each in spans("docs/reference/cli.md") for n in (1, 2)}
    named |= {
        " ".join(["requests", *each.split()[:n]]) for each in spans("docs/guides/requests.md") for n in (1, 2)
    }
    assert {name for name, _ in every_command()} - named == set()


def test_every_flag_is_in_the_manual():
    named = set(re.findall(r"--[\w-]+", " ".join(map(manual.text, manual.PAGES))))
    assert {(name, flag) for name, each in every_command() for flag in flags_of(each) - named} == set()
