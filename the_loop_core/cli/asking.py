"""`ask` and `publish`."""

from functools import partial

import click

from ..bus import EventBus
from ..events import QUESTION, Event, new_id
from .account import report, unheard
from .answering import answer_facts, await_answer, local_user, timeout_option
from .arguments import text_argument, text_command, with_bus
from .output import Output


@text_command()
@click.argument("ref")
@text_argument
@click.option("--id", help="An id of your own. Repeating it is harmless.")
@click.option("--seat", envvar="THE_LOOP_SEAT", help="The seat whose inbox gets the answer.")
@click.option("--choice", "choices", multiple=True, help="An option to offer. Repeat for each.")
@click.option("--wait", is_flag=True, help="Wait for the answer, and print it.")
@timeout_option
@with_bus
def ask(
    bus: EventBus,
    out: Output,
    *,
    ref: str,
    text: str,
    id: str | None,
    seat: str | None,
    choices: tuple[str, ...],
    wait: bool,
    timeout: float | None,
) -> int:
    """Ask a question about the work item REF.

    REF is local:NAME, OWNER/REPO#N, or the URL of an issue or pull request. A TEXT of - reads
    standard input. It exits 0 if the question was recorded, whatever the channels did.
    """
    if timeout is not None and not wait:
        raise click.UsageError("--timeout needs --wait.")
    question = Event(
        type=QUESTION,
        work_item=ref,
        text=text,
        id=new_id() if id is None else id,
        actor=seat or local_user(),
        choices=choices,
        seat=seat or None,
    )
    try:
        outcome = bus.send(question, repeat=id is not None)
    except KeyboardInterrupt:
        out.note(f"The drain will still post it. To finish it now, repeat with --id {question.id}.")
        raise
    # While waiting, standard output is for the answer alone.
    say = partial(out.note, style=None) if wait else out.line
    facts = report(bus, out, outcome, say, draining=wait)
    if question.seat and not bus.plugins.implement("deliver_to_seat"):
        out.note(
            f"No enabled plugin can take the answer to {question.seat}: add the `inbox` extra."
        )
    if facts["recorded"] is False:
        out.data(facts | answer_facts(None))
        if wait:
            out.note(f"Not waiting. `the-loop wait {question.id}` does.")
        return 1
    if wait:
        return await_answer(bus, out, question.id, timeout, facts)
    answer = bus.questions.require(question.id).answer if id else None
    if answer:
        say(f"It was answered by {answer.author}: {answer.text}")
    elif advice := unheard(bus, question.id):
        say(advice)
    out.data(facts | answer_facts(answer))
    return 0


@text_command()
@click.argument("type")
@click.argument("ref")
@text_argument
@click.option("--record/--no-record", default=None, help="Whether to record it on the ticket.")
@with_bus
def publish(
    bus: EventBus, out: Output, *, type: str, ref: str, text: str, record: bool | None
) -> int:
    """Publish an event of any TYPE. Only questions and answers are recorded by default."""
    outcome = bus.send(
        Event(type=type, work_item=ref, text=text, actor=local_user()), record=record
    )
    facts = report(bus, out, outcome, out.line)
    out.data(facts)
    return 1 if outcome.result.record and not outcome.result.record.ok else 0
