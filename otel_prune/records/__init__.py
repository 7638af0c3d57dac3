"""What is remembered: a conversation's history, ledger and fires, and what each endpoint has shown."""
