"""Writes the kinds of PNG and TIFF that Pillow reads but cannot save, straight from their specifications."""

import struct
import zlib

import numpy as np


def packed_rows(values, bits):
    """Each row's samples, with the highest bit first, and padded to whole bytes."""
    rows = np.reshape(values, (len(values), -1, 1)) >> np.arange(bits)[::-1] & 1
    return np.packbits(rows.reshape(len(values), -1), axis=1)


def png(values, bits, significant=None):
    def chunk(name, content):
        return (
            struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))
        )

    channels = 3 if values.ndim == 3 else 1
    header = struct.pack(">IIBBBBB", values.shape[1], len(values), bits, channels - 1, 0, 0, 0)
    rows = np.pad(packed_rows(values, bits), [(0, 0), (1, 0)])
    depth = chunk(b"sBIT", bytes([significant] * channels)) if significant else b""
    pixels = chunk(b"IDAT", zlib.compress(rows.tobytes()))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + depth + pixels + chunk(b"IEND", b"")


def tiff(values, bits, white_is_zero=False, largest=None, deflate=False):
    channels = 3 if values.ndim == 3 else 1
    pixels = (values.astype("<u2") if bits == 16 else packed_rows(values, bits)).tobytes()
    pixels = zlib.compress(pixels) if deflate else pixels
    tags = {
        256: values.shape[1],
        257: len(values),
        258: bits,
        259: 8 if deflate else 1,
        262: 2 if channels == 3 else int(not white_is_zero),
        273: 8,
        277: channels,
        278: len(values),
        279: len(pixels),
    } | ({281: largest} if largest else {})
    entries = b"".join(struct.pack("<HHIHxx", tag, 3, 1, value) for tag, value in tags.items())
    return (
        b"II*\0"
        + struct.pack("<I", 8 + len(pixels))
        + pixels
        + struct.pack("<H", len(tags))
        + entries
        + bytes(4)
    )


def pgm(values, largest):
    pixels = values.astype(">u2" if largest > 255 else "u1").tobytes()
    return f"P5 {values.shape[1]} {len(values)} {largest}\n".encode() + pixels
