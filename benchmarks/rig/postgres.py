"""A PostgreSQL of a campaign's own."""

import os
import secrets
import subprocess
from contextlib import contextmanager
from pathlib import Path

_SCRIPT = Path(__file__).resolve().parents[2] / ".ci" / "postgres"


@contextmanager
def own_postgres(campaign):
    """Yield the URL of a throwaway PostgreSQL with pgvector."""
    environment = os.environ | {"TEST_POSTGRES_NAME": f"{campaign}-{secrets.token_hex(4)}"}
    try:
        yield subprocess.check_output([_SCRIPT, "start"], env=environment, text=True).strip()
    finally:
        subprocess.run([_SCRIPT, "stop"], env=environment, check=True)
