"""The inbox's campaign: senders, and receivers for eight seats and a pool."""

from tests.servers import NatsServer, RedisServer
from the_loop_inbox import InboxStore

from .actors import ADDRESSES, address_of
from .campaign import Campaign
from .checker import Arrival

PASSWORD = "redis-password-0123"


class InboxCampaign(Campaign):
    # One receiver more than addresses, so that the first seat has two rivals.
    roles = {"s1": "send", "s2": "send"} | {
        f"receiver{n}": "receive" for n in range(len(ADDRESSES) + 1)
    }
    producers = ("send",)
    lease = 6

    def __init__(self, store, nats, *arguments):
        super().__init__(*arguments)
        self.store, self.nats, self.servers = store, nats, []

    def set_up(self):
        # Each clock jump of a day would otherwise bring the pruning of done items nearer.
        tables = {"inbox": {"store": self.store, "lease": self.lease, "keep_done": 10**9}}
        if self.store == "redis":
            server = self._start(RedisServer, "--requirepass", PASSWORD)
            tables["inbox"]["url"] = server.url.replace("://", f"://:{PASSWORD}@")
            self.seen.confidential += (PASSWORD,)
        if self.nats:
            tables["bus"] = {"type": "nats", "url": self._start(NatsServer).url}
        self.loop.configure(state_root=self.loop.root, **tables)

    def _start(self, kind, *options):
        self.servers.append(
            self.stack.enter_context(kind(self.stage.folder / kind.scheme, *options))
        )
        return self.servers[-1]

    def is_busy(self, name):
        """Only a receiver that has got as far as receiving is worth killing."""
        journal = self.stage.folder / f"{name}.journal"
        return self.roles[name] == "send" or (
            journal.exists() and f" {self.pid_of(name)} " in journal.read_text()[-99:]
        )

    def backlog(self, bus):
        store = bus.shared(InboxStore)
        if dead := [item.id for item in store.dead()]:  # Kept and shown, for an operator to replay.
            store.replay(*dead)
            self.faults["dead letter, replayed"] += len(dead)
        return sum(1 for address in set(ADDRESSES) for _ in store.items(address))

    def places(self, id):
        return [address_of(id)]

    def gather(self, lines):
        # A receiver's journal tells how closing went right after it tells of the item.
        for (what, id, pid, at), after in zip(lines, [*lines[1:], []], strict=True):
            if what.startswith("got/"):
                ended = after[:3] in (["closed", id, pid], ["fenced", id, pid])
                outcome = after[0] if ended else "told"
                self.seen.arrivals.append(Arrival(id, what[4:], int(pid), float(at), outcome))
            elif what == "garbled":
                self.seen.garbled.add(id)
