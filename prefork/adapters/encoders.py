"""Compressors, at levels that suit an answer made on the spot. What each call returns can be decoded at once.

A `lean` one has a small window, for streams that stay open by the thousand.
"""

import sys
import zlib
from collections.abc import Callable

import brotli

if sys.version_info >= (3, 14):
    try:
        from compression import zstd
    except ImportError:  # Python can be built without it.
        zstd = None
else:
    from backports import zstd

Encoder = Callable[[bytes, bool], bytes]  # takes a piece of the body, and whether it is the last

_GZIP_WRAPPER = 16


def _gzip(lean: bool) -> Encoder:
    window, memory = (12, 5) if lean else (15, 8)
    state = zlib.compressobj(4, zlib.DEFLATED, _GZIP_WRAPPER + window, memory)
    return lambda data, last: state.compress(data) + state.flush(zlib.Z_FINISH if last else zlib.Z_SYNC_FLUSH)


def _brotli(lean: bool) -> Encoder:
    state = brotli.Compressor(quality=1 if lean else 4, lgwin=12 if lean else 18)
    return lambda data, last: bytes(state.process(data) + (state.finish() if last else state.flush()))


def _zstd(lean: bool) -> Encoder:
    option = zstd.CompressionParameter
    window, table = (
        (12, 10) if lean else (18, 14)
    )  # The level alone would take 800 KB of tables for any stream.
    options: dict[int, int] = {option.window_log: window, option.hash_log: table, option.chain_log: table}
    state = zstd.ZstdCompressor(options=options)
    return lambda data, last: state.compress(data, state.FLUSH_FRAME if last else state.FLUSH_BLOCK)


# The best for its cost comes first.
ENCODERS: dict[bytes, Callable[[bool], Encoder]] = {b"zstd": _zstd, b"br": _brotli, b"gzip": _gzip}
if zstd is None:
    del ENCODERS[b"zstd"]
