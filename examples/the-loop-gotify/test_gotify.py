import pytest

from the_loop_core.testing import ChannelContract, Response

pytest_plugins = ["the_loop_core.testing"]


class TestGotify(ChannelContract):
    secrets = ("app-token-123",)

    @pytest.fixture(autouse=True)
    def _server(self, receiver):
        self.server = receiver
        self.recover()

    def table(self):
        return {"type": "gotify", "server": self.server.url, "token": "app-token-123"}

    def received(self):
        return [request.json()["message"] for request in self.server.accepted]

    def fail(self):
        self.server.answer(401)

    def recover(self):
        self.server.answer(Response(200, {"id": 1}))
