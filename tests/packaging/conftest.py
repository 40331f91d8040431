import shutil
import subprocess
import sys

import pytest


def sh(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(name="sh")
def _sh():
    return sh


@pytest.fixture
def clone(pytestconfig, tmp_path):
    """A repository with the files that git would carry, as they are now."""
    top, clone = pytestconfig.rootpath, tmp_path / "my clone"
    for name in sh(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=top
    ).splitlines():
        if (top / name).exists():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(top / name, clone / name, follow_symlinks=False)
    identity = [
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
        "-c",
        "commit.gpgsign=false",
    ]
    for step in (["init"], ["add", "."], [*identity, "commit", "--message", "All"]):
        sh("git", *step, cwd=clone)
    return clone


@pytest.fixture
def venv(deployment, tmp_path):
    """The programs of an empty environment with pip. The deployment runs its `the-loop`."""
    sh(sys.executable, "-m", "venv", tmp_path / "venv")
    deployment.command = [tmp_path / "venv/bin/the-loop"]
    return tmp_path / "venv/bin"
