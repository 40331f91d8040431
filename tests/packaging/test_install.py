import json
import os
import sys
from pathlib import Path

import pytest

from the_loop_core.testing import Response

OUTBOX = ["drain_policy", "outbox_file", "status_delivery"]
UV = Path(sys.executable).with_name("uv")


@pytest.mark.parametrize("source", ["clone", "git URL", "wheels"])
def test_the_outbox_extra_installs_and_delivers_late(sh, clone, venv, deployment, tmp_path, source):
    if source == "clone":
        sh(venv / "pip", "install", ".[outbox]", cwd=clone)
    elif source == "git URL":
        url = clone.as_uri().replace("file://", "git+file://localhost")
        sh(venv / "pip", "install", f"the-loop[outbox] @ {url}")
    else:
        release = os.environ | {"THE_LOOP_RELEASE": "1"}
        sh(
            UV,
            "build",
            "--all-packages",
            "--wheel",
            "--out-dir",
            tmp_path / "dist",
            cwd=clone,
            env=release,
        )
    clone.rename(tmp_path / "gone")
    if source == "wheels":
        (core,) = (tmp_path / "dist").glob("the_loop-*.whl")
        sh(venv / "pip", "install", "--find-links", tmp_path / "dist", f"{core}[outbox]")

    assert [plugin["name"] for plugin in deployment.json("plugins")] == OUTBOX
    deployment.configure(channels={"team": {"type": "file", "path": "room/posts.jsonl"}})
    assert deployment.json("ask", "local:demo", "A or B?")["queued"]
    assert deployment.run("status").stdout.startswith("1 undelivered")
    (deployment.folder / "room").mkdir()
    assert deployment.json("drain")["delivered"] == 1


def test_the_core_alone_brings_no_plugin_and_no_sdk(sh, clone, venv, deployment):
    sh(UV, "pip", "install", "--no-sources", "--python", venv / "python", clone)
    installed = {
        each["name"].lower()
        for each in json.loads(sh(UV, "pip", "list", "--python", venv / "python", "--format=json"))
    }
    for_rich = {"markdown-it-py", "mdurl", "pygments"}
    ours = {"the-loop", "attrs", "click", "orjson", "platformdirs", "pluggy", "rich"}
    assert installed - for_rich - {"pip", "setuptools"} == ours
    assert deployment.json("plugins") == []
    assert deployment.json("ask", "local:demo", "A or B?")["recorded"]
    assert "required = true" in deployment.run("init", "--print", "config").stdout


def test_the_readmes_first_command_works_on_a_fresh_clone(sh, clone, tmp_path):
    home = {f"XDG_{kind}_HOME": str(tmp_path / kind) for kind in ("CONFIG", "STATE")}
    env = {name: value for name, value in os.environ.items() if not name.startswith("THE_LOOP")}
    said = sh(clone / "scripts/run", "ask", "local:demo", "A or B?", cwd=tmp_path, env=env | home)
    assert said.startswith("Recorded question")
    assert sh("git", "status", "--porcelain", cwd=clone) == ""


def test_the_tutorials_plugin_gets_queueing_retry_status_and_secrets(
    sh, clone, venv, deployment, receiver
):
    plugin = clone / "examples/the-loop-gotify"
    sh(
        UV,
        "pip",
        "install",
        "--no-sources",
        "--python",
        venv / "python",
        f"{clone}[outbox]",
        plugin,
        "pytest",
    )
    phone = {"type": "gotify", "server": receiver.url, "token_file": "gotify.token"}
    deployment.configure(plugins=[*OUTBOX, "gotify"], channels={"phone": phone})
    receiver.respond = lambda r: (
        Response(200, {"id": 7}) if r.headers["X-Gotify-Key"] == "new-token" else 401
    )

    (deployment.folder / "gotify.token").write_text("revoked-token\n")
    assert deployment.json("ask", "local:demo", "A or B?")["queued"]
    assert "last error: phone: HTTP 401" in deployment.run("status").stdout
    (deployment.folder / "gotify.token").write_text("new-token\n")
    assert deployment.json("drain")["delivered"] == 1
    assert receiver.accepted[0].json()["message"].startswith("A or B?")
    assert not any(
        b"-token" in path.read_bytes() for path in deployment.root.rglob("*") if path.is_file()
    )

    assert " passed" in sh(
        venv / "pytest", "-q", "--rootdir", ".", "-c", os.devnull, "test_gotify.py", cwd=plugin
    )
