import pytest

from tests.fakes.github import FakeGitHub
from tests.github.desk import Desk


@pytest.fixture
def github():
    with FakeGitHub() as fake:
        yield fake


@pytest.fixture
def desk(deployment, github, channel, clock):
    return Desk(deployment, github, channel, clock)
