"""Apprise channel for the-loop."""
