"""What stops the demo."""


class DemoError(Exception):
    """Something that the user can put right. The message says what."""
