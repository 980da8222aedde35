"""The manual's pages, and the code in them."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCE = ("adapters", "cli", "governance", "ledger", "proxy", "wrap")
PAGES = sorted(
    str(page.relative_to(ROOT))
    for pattern in ("*.md", "docs/**/*.md", "examples/*/*.md")
    for page in ROOT.glob(pattern)
)
_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)


def text(page):
    return (ROOT / page).read_text()


def prose(page):
    return _BLOCK.sub("", text(page))


def blocks(page, language):
    return [
        re.sub(f"(?m)^{indent}", "", code)
        for indent, said, code in _BLOCK.findall(text(page))
        if said == language
    ]


def pages_with(language):
    return [page for page in PAGES if blocks(page, language)]


def run_python(page, folder):
    """Its blocks, as one program. Where it says `Memory()`, Mem0 has offline models and files in `folder`."""
    from quietus.cli.offline import offline_config, offline_memory

    names = {
        "__name__": "example",
        "own_memory": lambda: offline_memory(folder / "mem0"),
        "mem0_config": offline_config(folder),
    }
    for code in blocks(page, "python"):
        exec(compile(re.sub(r"\bMemory\(\)", "own_memory()", code), page, "exec"), names)
    return names
