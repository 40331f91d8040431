"""`status`."""

import json
import time
from contextlib import suppress
from typing import Any

import click

from ..bus import EventBus
from ..channels import BrokenChannel
from ..errors import StoreError
from ..plugins import expect
from ..reports import Report
from ..services import service_state
from ..text import one_line, plural
from .arguments import with_bus
from .output import Output, console

Line = tuple[str, str | None]

_SERVICE_LINES = {
    "running": ("running", "green"),
    "stalled": ("not running: its process is up, but it has hung or keeps crashing", "red"),
    "stopped": ("not running: start it with `the-loop serve`", "red"),
}


@click.command()
@click.option("--watch", is_flag=True, help="Keep showing it, until interrupted.")
@with_bus
def status(bus: EventBus, out: Output, *, watch: bool) -> int:
    """Show the services, and whatever is waiting.

    It exits 0 if every enabled service is running. A backlog never changes that.
    """
    if not watch:
        return _print(out, *_gather(bus))
    with suppress(KeyboardInterrupt):
        if console().is_terminal and not out.json:
            _watch(bus)
        while not out.unread:
            _print(out, *_gather(bus))
            time.sleep(1)
    return 0


def _print(out: Output, data: dict[str, Any], lines: list[Line], warnings: list[str]) -> int:
    out.data(data)
    for line in lines:
        out.line(*line)
    for warning in warnings:
        out.note(f"warning: {warning}")
    return 0 if data["ok"] else 1


def _watch(bus: EventBus) -> None:
    from rich.live import Live
    from rich.panel import Panel
    from rich.text import Text

    with Live(console=console(), auto_refresh=False, screen=True) as live:
        while True:
            _, lines, warnings = _gather(bus)
            lines += [(f"warning: {warning}", "red") for warning in warnings]
            body = Text("\n").join(Text(text, style or "") for text, style in lines)
            title = Text(f"the-loop status, {time.strftime('%H:%M:%S')}")
            live.update(Panel(body, title=title, title_align="left"), refresh=True)
            time.sleep(1)


def _gather(bus: EventBus) -> tuple[dict[str, Any], list[Line], list[str]]:
    states = {name: service_state(bus.root, name) for name in bus.config.services}
    data: dict[str, Any] = {
        "ok": all(state == "running" for state in states.values()),
        "services": {name: {"running": s == "running", "state": s} for name, s in states.items()},
    }
    lines: list[Line] = []
    for name, state in states.items():
        text, style = _SERVICE_LINES[state]
        lines.append((f"{name}: {bus.unread_tables.get(f'services.{name}', text)}", style))
    reports = [
        _replies(bus),
        *bus.plugins.call("status_report", _sound, bus=bus)[0].values(),
    ]
    for report in reports:
        data.setdefault(report.field, report.data)
        if report.line:
            lines.append((one_line(str(report.line), 2000), "yellow"))
    warnings = [*(each for report in reports for each in report.warnings), *_troubles(bus)]
    data["warnings"] = warnings = [one_line(str(each), 2000) for each in warnings]
    return data, lines or [("No service is enabled.", None)], warnings


def _sound(result: object) -> Report:
    report = expect(Report)(result)
    json.dumps({report.field: report.data, "warnings": list(report.warnings)}, default=str)
    return report


def _replies(bus: EventBus) -> Report:
    try:
        owed = bus.relay.owed()
    except StoreError as failure:
        return Report("replies", None, warnings=[str(failure)])
    pending = len({each.reply_id for each in owed})
    error = next((each.error for each in reversed(owed) if each.error), None)
    line = f"{plural(pending, 'reply', 'replies')} not yet on the ticket or at the seat"
    line += f"; last error: {error}" if error else ""
    return Report("replies", {"pending": pending, "last_error": error}, line if pending else None)


def _troubles(bus: EventBus) -> list[str]:
    broken = [each for each in bus.channels.values() if isinstance(each, BrokenChannel)]
    return [
        *(f"the channel {each.name} refuses everything: {each.reason}" for each in broken),
        *(f"the plugin {name} has a fault: {why}" for name, why in bus.plugins.problems().items()),
        *(
            f"no enabled plugin claims {path}, so what it holds is stranded"
            for path in bus.unclaimed()[:1]
        ),
        *(f"damaged state was kept aside as {path}" for path in bus.root.damaged()),
    ]
