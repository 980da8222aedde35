import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "read_log.py"


@pytest.mark.slow
def test_a_quick_run_finds_every_search_in_the_log():
    run = subprocess.run([sys.executable, SCRIPT, "--quick", "--json"], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert len(json.loads(run.stdout)) == 3
