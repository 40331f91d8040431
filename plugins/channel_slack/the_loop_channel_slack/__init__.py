"""Slack channel for the-loop."""
