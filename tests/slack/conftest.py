import pytest

from tests.fakes.slack import FakeSlack
from the_loop_core import QUESTION, Event


@pytest.fixture
def slack(clock):
    fake = FakeSlack(now=clock.now)
    yield fake
    fake.close()


@pytest.fixture
def open_bus(deployment, slack, clock):
    def open_bus(**keys):
        deployment.configure(channels={"team": slack.table(**keys)})
        return deployment.open(clock=clock)

    return open_bus


@pytest.fixture
def bus(open_bus):
    return open_bus()


@pytest.fixture
def ask(clock):
    def ask(bus, id="q1", text="A or B?", **fields):
        """Publish a question, and return the timestamp of its message if it has one."""
        fields = {"work_item": "local:demo", "at": clock.now(), **fields}
        post = bus.publish(Event(type=QUESTION, id=id, text=text, **fields)).posts[0]
        return post.handle and post.handle.partition(":")[2]

    return ask
