"""Durable inboxes for the-loop's agents."""
