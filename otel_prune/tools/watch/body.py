"""Unpacking a request's body, within a limit."""

import gzip
import io
import zlib
from http import HTTPStatus

MAX_BYTES = 8 << 20


class RefusalError(Exception):
    """A request that is not accepted. The reason never quotes it, and so is safe in a status line."""

    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def unpacked(body: bytes, encoding: str) -> bytes:
    if encoding in ("", "identity"):
        return body
    if encoding not in ("gzip", "deflate"):
        raise RefusalError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Content-Encoding must be gzip or deflate")
    try:
        if encoding == "gzip":
            data, is_whole = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BYTES + 1), True
        else:
            inflater = zlib.decompressobj()
            data, is_whole = inflater.decompress(body, MAX_BYTES + 1), inflater.eof
    except (EOFError, gzip.BadGzipFile, zlib.error):
        data, is_whole = b"", False
    if len(data) > MAX_BYTES:
        raise too_large(" once unpacked")
    if not is_whole:
        raise RefusalError(HTTPStatus.BAD_REQUEST, f"the {encoding} data is damaged or cut short")
    return data


def too_large(when: str = "") -> RefusalError:
    reason = f"the body is over {MAX_BYTES >> 20} MiB{when}; send smaller batches"
    return RefusalError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, reason)
