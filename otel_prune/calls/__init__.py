"""One call from end to end: its steps, the send loop, and which layer evaluates it."""
