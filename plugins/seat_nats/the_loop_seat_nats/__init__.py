"""Seat inboxes on NATS JetStream for the-loop."""
