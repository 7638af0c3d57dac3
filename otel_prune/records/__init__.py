"""What is remembered about a conversation, the only code that changes it, and how it is recognised."""
