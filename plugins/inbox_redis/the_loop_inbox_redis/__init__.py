"""Redis storage for the-loop's inboxes."""
