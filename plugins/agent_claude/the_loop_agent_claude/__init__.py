"""Pushes the-loop's inbox items into Claude Code."""
