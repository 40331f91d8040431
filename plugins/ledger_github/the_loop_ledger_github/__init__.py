"""GitHub ledger for the-loop."""
