"""Turning the bytes of a user's file into text."""

import json


def encoding_of(head: bytes) -> str:
    """UTF-8, -16 or -32, with or without a byte order mark, for a file that starts with ASCII."""
    return json.detect_encoding(head)


def decode(data: bytes) -> str:
    return data.decode(encoding_of(data))
