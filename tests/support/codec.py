"""Enough of agent/rpc/codec.h to play a peer that sends requests."""

import struct

END = bytes(2)
INTEGER, BOOL, TEXT, WORDS, RAW, JSON = 0, 1, 3, 4, 5, 13  # from enum field_kind


class Bits(bytes):
    """A field for which any bits are valid, such as a digest."""


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def text(string):
    return varint(len(string.encode()) + 1) + string.encode() + b"\0"


def kind_and_bytes(value):
    match value:
        case bool():
            return BOOL, bytes([value])
        case int():
            return INTEGER, varint(2 * value)
        case str():
            return TEXT, text(value)
        case list():
            return WORDS, varint(len(value)) + b"".join(map(text, value))
        case Bits():
            return RAW, value
    return JSON, varint(0)


def encode(**fields):
    """A struct with these fields in order. None stands for a JSON document that is absent."""
    data = b""
    for name, value in fields.items():
        tag, encoded = kind_and_bytes(value)
        for byte in name.encode():
            tag = (tag * 31 + byte) % 2**32
        data += struct.pack("<H", 1 + tag % 65521) + encoded
    return data + END
