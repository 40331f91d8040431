"""What a command is built from, the core's or a plugin's."""

from .account import report, unheard
from .arguments import Duration, text_argument, text_command, with_bus
from .output import Output

__all__ = ["Duration", "Output", "report", "text_argument", "text_command", "unheard", "with_bus"]
