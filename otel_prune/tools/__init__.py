"""The commands, and what only they need. No worker loads anything here."""
