"""the-loop carries questions from coding agents to people, and answers back, and loses neither.

This module, `the_loop_core.cli`, `the_loop_core.http` and `the_loop_core.testing` are the public
API. Plugins import from nothing else.
"""

from .bus import EventBus
from .channels import Channel, Ledger
from .clock import Clock
from .config import DrainSettings
from .database import Database
from .entries import LONGEST_WAIT, Backlog, Entry, OutboxStore
from .errors import (
    ChannelError,
    ConfigError,
    Damaged,
    IdConflict,
    InputError,
    LoopError,
    NewerFormat,
    StoreError,
)
from .events import ANSWER, FOLLOW_UP, QUESTION, Event, Post, PublishResult, Record, new_id
from .files import locked, replace_file
from .health import Health
from .hookspecs import hookimpl
from .outbox import Claim
from .plugins import Isolated
from .publishing import Outcome
from .questions import Question, Reply, Thread
from .refs import parse_address, parse_ref
from .reports import Cycle, Finding, Report
from .schema import positive
from .secret import Secret, describe, redact
from .services import Host, Service, drain_advice, is_covered, service_state
from .state import GENERATED_PATHS, Portability, StateRoot
from .text import MAX_TEXT_BYTES, check_text, duration, one_line, plural, printable, timestamp

__version__ = "0.1.0"

__all__ = [
    "ANSWER",
    "FOLLOW_UP",
    "GENERATED_PATHS",
    "LONGEST_WAIT",
    "MAX_TEXT_BYTES",
    "QUESTION",
    "Backlog",
    "Channel",
    "ChannelError",
    "Claim",
    "Clock",
    "ConfigError",
    "Cycle",
    "Damaged",
    "Database",
    "DrainSettings",
    "Entry",
    "Event",
    "EventBus",
    "Finding",
    "Health",
    "Host",
    "IdConflict",
    "InputError",
    "Isolated",
    "Ledger",
    "LoopError",
    "NewerFormat",
    "OutboxStore",
    "Outcome",
    "Portability",
    "Post",
    "PublishResult",
    "Question",
    "Record",
    "Reply",
    "Report",
    "Secret",
    "Service",
    "StateRoot",
    "StoreError",
    "Thread",
    "check_text",
    "describe",
    "drain_advice",
    "duration",
    "hookimpl",
    "is_covered",
    "locked",
    "new_id",
    "one_line",
    "parse_address",
    "parse_ref",
    "plural",
    "positive",
    "printable",
    "redact",
    "replace_file",
    "service_state",
    "timestamp",
]
