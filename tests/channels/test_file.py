import json
import os

import pytest

from tests.support import question
from the_loop_core.testing import ChannelContract


class TestContract(ChannelContract):
    @pytest.fixture(autouse=True)
    def _folder(self, tmp_path):
        self.path = tmp_path / "room/posts.jsonl"
        self.recover()

    def table(self):
        return {"type": "file", "path": self.path}

    def received(self):
        lines = self.path.read_bytes().splitlines() if self.path.exists() else []
        return [json.loads(line)["data"]["text"] for line in lines]

    def fail(self):
        self.path.parent.rmdir()

    def recover(self):
        self.path.parent.mkdir()


def test_a_line_cut_short_does_not_spoil_the_next(deployment):
    path = deployment.folder / "posts.jsonl"
    path.write_text('{"id": "cut')
    deployment.configure(channels={"log": {"type": "file", "path": path}})
    deployment.open().publish(question(id="q1"))
    assert json.loads(path.read_text().splitlines()[1])["id"] == "q1"


def test_a_pipe_that_nobody_reads_is_a_refusal(deployment):
    os.mkfifo(deployment.folder / "pipe")
    deployment.configure(channels={"log": {"type": "file", "path": "pipe"}})
    assert deployment.open().send(question()).queued
