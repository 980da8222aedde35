"""Quietus installs beside today's releases of the libraries that its users run."""

import subprocess
from pathlib import Path

import pytest

from kit import needs

ROOT = Path(__file__).resolve().parents[1]


def resolved(*requirements):
    """The version that each package would get."""
    ran = subprocess.run(
        [needs.program("uv"), "pip", "compile", "-", "--no-annotate", "--no-header"],
        input="\n".join(requirements),
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr
    return dict(line.split("==") for line in ran.stdout.splitlines() if "==" in line)


@pytest.mark.slow
def test_it_holds_back_none_of_crewai_celery_weaviate_and_mem0():
    neighbours = ["crewai", "celery", "weaviate-client", "mem0ai"]
    without, beside = resolved(*neighbours), resolved(*neighbours, f"quietus[mem0,server] @ {ROOT.as_uri()}")
    assert "standardwebhooks" in beside.keys() - without.keys()
    assert [beside[name] for name in neighbours] == [without[name] for name in neighbours]
