"""A fingerprint for each message of a history.

Every message is read again at every call, since a worker may have edited any of them in place.
"""

import hashlib
import marshal
import struct
from collections.abc import Hashable, Sequence
from typing import Any

from otel_prune.formats.content import identity
from otel_prune.formats.form import INSTRUCTIONS, Form

FINGERPRINT_BYTES = 8


def fingerprints_of(form: Form, messages: Sequence[Any], *, portable: bool) -> bytes:
    """`portable` ones are the same in every process, at the price of reading all the text."""
    if portable:
        return b"".join(map(_portable_fingerprint, form.identities(messages)))
    try:  # a string caches its hash, so this reads only the text that is new
        return struct.pack(f"={len(messages)}q", *map(hash, form.identities(messages)))
    except TypeError:  # a malformed message has put something unhashable in its key
        return b"".join(map(_local_fingerprint, form.identities(messages)))


def _portable_fingerprint(key: Hashable) -> bytes:
    try:
        data = marshal.dumps(key, 2)  # type: ignore[arg-type]
    except ValueError:
        data = marshal.dumps(identity(key), 2)  # type: ignore[arg-type]
    return hashlib.sha256(data).digest()[:FINGERPRINT_BYTES]


def _local_fingerprint(key: Hashable) -> bytes:
    try:
        return struct.pack("=q", hash(key))
    except TypeError:
        return _portable_fingerprint(key)


def later_instructions(fingerprints: bytes, opening: int, *, portable: bool) -> list[int]:
    """The indexes of the system messages after the opening, found without reading any message."""
    wanted = (_portable_fingerprint if portable else _local_fingerprint)(INSTRUCTIONS)
    indexes, at = [], opening * FINGERPRINT_BYTES
    while (at := fingerprints.find(wanted, at)) >= 0:
        indexes.append(at // FINGERPRINT_BYTES)
        at += FINGERPRINT_BYTES
    return indexes
