"""Between a host and the engine: what is new, what may be cleared, and who clears it."""
