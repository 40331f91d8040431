"""Run by `scripts/chaos`. It exits 1 if the checker finds a broken promise."""

import argparse
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from .checker import check, repeats
from .inbox import InboxCampaign
from .outbox import OutboxCampaign

SET_UPS = {
    "outbox-file": partial(OutboxCampaign, "file"),
    "outbox-sqlite": partial(OutboxCampaign, "sqlite"),
    "inbox-embedded": partial(InboxCampaign, "sqlite", False),
    "inbox-redis": partial(InboxCampaign, "redis", False),
    "inbox-embedded-nats": partial(InboxCampaign, "sqlite", True),
    "inbox-redis-nats": partial(InboxCampaign, "redis", True),
}


def run(name, options):
    folder, started = Path(tempfile.mkdtemp(prefix=f"chaos-{name}-")), time.monotonic()
    campaign = SET_UPS[name](options, folder)
    seen = campaign.run()
    findings = check(seen)
    print(f"{name}, seed {options.seed}, {time.monotonic() - started:.0f} s")
    print(f"  {len(seen.accepted):,} accepted, {repeats(seen):,} repeats")
    print(
        "  " + ", ".join(f"{fault}: {count:,}" for fault, count in sorted(campaign.faults.items()))
    )
    for kind, found in findings.items():
        print(f"  {kind.upper()}: {len(found):,}, such as {found[:3]}")
    print(f"  The evidence is in {folder}" if findings else "  Every promise was kept.", flush=True)
    if findings:
        shutil.copytree(campaign.loop.root, folder / "root", ignore=shutil.ignore_patterns("bells"))
    shutil.rmtree(campaign.loop.root)
    if not findings:
        shutil.rmtree(folder)
    return not findings


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/chaos")
    parser.add_argument("set_ups", nargs="*", metavar="SET-UP", help=f"any of {', '.join(SET_UPS)}")
    parser.add_argument("--messages", type=int, default=10_000, help="at least this many accepted")
    parser.add_argument("--kills", type=int, default=1000, help="at least this many SIGKILLs")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--without", choices=["notes", "lookup"], help="switch a safeguard off")
    parser.add_argument("--only-kills", action="store_true", help="no other faults")
    parser.add_argument("--disk", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.set_ups) - set(SET_UPS):
        parser.error(f"there is no set-up {unknown.pop()}")
    kept = [run(name, options) for name in options.set_ups or SET_UPS]
    sys.exit(0 if all(kept) else 1)
