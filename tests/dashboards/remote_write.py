"""Prometheus' remote-write format, by hand: it loads hours of samples far faster than promtool does."""

import re
import struct


def labels_of(series):
    """The labels of `name{label="value",...}`, with the name among them."""
    return {"__name__": series.partition("{")[0], **dict(re.findall(r'(\w+)="([^"]*)"', series))}


def packed_labels(labels):
    pairs = (_field(1, name.encode()) + _field(2, value.encode()) for name, value in sorted(labels.items()))
    return b"".join(_field(1, pair) for pair in pairs)


def packed_samples(samples):
    """`samples` are pairs of Unix time and value."""
    return b"".join(
        _field(2, struct.pack("<BdB", 0x09, float(value), 0x10) + _varint(round(at * 1000)))
        for at, value in samples
    )


def request_body(series):
    """Each of `series` is packed labels and then packed samples. The body is one Snappy literal."""
    message = b"".join(_field(1, each) for each in series)
    return _varint(len(message)) + struct.pack("<BI", 63 << 2, len(message) - 1) + message


def _field(number, content):
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(number):
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
