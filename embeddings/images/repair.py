"""Repair JPEG and PNG files that image viewers display but Pillow rejects."""

import re
import struct
import zlib
from contextlib import suppress

JPEG_SIGNATURE = b"\xff\xd8\xff"
JPEG_PROGRESSIVE_FRAME = b"\xff\xc2"
JPEG_SCAN = b"\xff\xda"
JPEG_END = b"\xff\xd9"
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_CHUNK_OVERHEAD = 12  # bytes: four each for the length, the type and, at the end, the checksum
PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
MAX_PROFILE_BYTES = 64 << 20
PADDING = 64  # bytes; libjpeg reads a little ahead of the last pixel


def strip_png(data: bytes) -> tuple[bytes, bytes | None]:
    """Return the PNG without ancillary chunks, and its ICC profile. Raise ValueError for a damaged pixel chunk."""
    chunks = [PNG_SIGNATURE]
    profile = None
    start = len(PNG_SIGNATURE)
    while start + PNG_CHUNK_OVERHEAD <= len(data):
        length, chunk_type = struct.unpack_from(">I4s", data, start)
        chunk = data[start : start + length + PNG_CHUNK_OVERHEAD]
        start += len(chunk)
        intact = zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
        if chunk_type in PNG_PIXEL_CHUNKS and not intact:
            raise ValueError(f"its {chunk_type.decode()} chunk is truncated or fails its checksum")
        if chunk_type in PNG_PIXEL_CHUNKS or (chunk_type == b"eXIf" and intact):
            chunks.append(chunk)
        elif chunk_type == b"iCCP" and intact:
            compressed = chunk[8:-4].partition(b"\0")[2][1:]
            with suppress(zlib.error):
                profile = zlib.decompressobj().decompress(compressed, MAX_PROFILE_BYTES)
        if chunk_type == b"IEND":
            break
    return b"".join(chunks), profile


def append_jpeg_endings(data: bytes) -> list[bytes]:
    """Return the JPEG with two different endings. They decode alike only if none of its pixels is missing."""
    data = data.removesuffix(JPEG_END[:1])
    return [data + filler * PADDING + JPEG_END for filler in (b"\x00", b"\xb6")]


def has_every_scan(data: bytes) -> bool:
    """Return whether a progressive JPEG has begun the last scan of all 64 coefficients of each of its channels."""
    frame = data.rfind(JPEG_PROGRESSIVE_FRAME)
    finished = 0
    for scan in re.finditer(JPEG_SCAN, data[frame:]):
        header = data[frame + scan.end() + 2 :]
        channels = header[0]
        first, last, bits = header[1 + 2 * channels : 4 + 2 * channels]
        if bits & 0xF == 0:  # down to the lowest bit
            finished += channels * (last - first + 1)
    frame_channels = data[frame + 9]
    return finished == 64 * frame_channels
