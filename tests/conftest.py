import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

os.environ["MPLBACKEND"] = "Agg"
# A job that was started in the background ignores Ctrl-C, and the tests that send it would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def python(tmp_path):
    """Run code in a new process, in the test's own folder, and return what it prints. Keywords are its environment."""

    def run(code, **variables):
        path = os.pathsep.join([str(Path(__file__).parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)])
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(code)],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": path, "PYTHONSAFEPATH": ""} | variables,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
