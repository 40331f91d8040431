import re
import subprocess
import sys

import pytest


@pytest.mark.timeout(400)
def test_144_refused_questions_are_kept_shown_and_delivered_late(pytestconfig):
    example = pytestconfig.rootpath / "examples/outage.py"
    done = subprocess.run([sys.executable, example], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    during, after = re.findall(r"\$ the-loop status\n(.*)\n", done.stdout)
    assert re.fullmatch(
        r"144 undelivered, the oldest for .*; last error: team: HTTP 503 [\w ]+", during
    )
    assert after == "No service is enabled."
    assert "got all 144, once each" in done.stdout
    assert done.stdout.endswith("--wait\nB\n")
