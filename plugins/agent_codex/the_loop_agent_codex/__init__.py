"""Pushes the-loop's inbox items into Codex."""
