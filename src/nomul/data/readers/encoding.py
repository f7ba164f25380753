"""Detection of a text file's encoding, and its conversion to UTF-8."""

import codecs
import io
import re
from functools import partial
from itertools import islice
from typing import IO, Any

from nomul.errors import NomulError

ERROR_HANDLER = "nomul.log"
_CHUNK_SIZE, _MAX_CHUNK_COUNT = 2**18, 64
# Bytes at the wrong baud rate, as from a boot ROM, include control characters that no text or record framing has.
_NOISE_CONTROL, _NOISE_DISTANCE = re.compile(rb"[\x00\x05-\x08\x0c\x0e-\x19\x1c\x7f]"), 64
_NOISE_LINE = re.compile(rb"(?m)^(?!\xff\xfe|\xfe\xff).*?%b.*" % _NOISE_CONTROL.pattern)
_ENCODINGS = "ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"


class _Transcoder(io.RawIOBase):
    """The UTF-8 bytes of a text stream."""

    def __init__(self, text: io.TextIOWrapper) -> None:
        self._text, self._pending = text, b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = self._pending or self._text.read(_CHUNK_SIZE).encode()
        size = min(len(buffer), len(content))
        buffer[:size], self._pending = content[:size], content[size:]
        return size


def open_as_utf8(stream: IO[bytes], encoding: str) -> IO[bytes]:
    """Return `stream` as UTF-8 that may be invalid, and in which `readline` finds the ends of lines."""
    head = stream.read(_CHUNK_SIZE)
    stream.seek(0)
    has_newlines = b"\r\n" in head or (b"\n" in head and b"\r" not in head)
    try:
        if has_newlines and codecs.lookup(encoding).name == "utf-8":
            return stream
        return io.BufferedReader(_Transcoder(io.TextIOWrapper(stream, encoding, errors=ERROR_HANDLER)))
    except LookupError:
        raise NomulError(f"there is no text encoding named {encoding!r}") from None


def _handle_decode_error(error: UnicodeError) -> tuple[str, int]:
    """Drop a truncated last character, and replace the invalid UTF-8 of line noise with U+FFFD."""
    if isinstance(error, UnicodeDecodeError):
        if error.reason in ("unexpected end of data", "truncated data", "incomplete multibyte sequence"):
            return "", error.end
        start, stop = max(0, error.start - _NOISE_DISTANCE), error.end + _NOISE_DISTANCE
        if error.encoding == "utf-8" and _NOISE_CONTROL.search(error.object, start, stop):
            return "\ufffd", error.end
    raise error


codecs.register_error(ERROR_HANDLER, _handle_decode_error)


def detect_encoding(stream: IO[bytes], default: str | None) -> str:
    """Detect the encoding of the first chunk that is not ASCII text, and rewind.

    A legacy `default` replaces cp1252 if it decodes that chunk.
    """
    chunks = islice(iter(partial(stream.read, _CHUNK_SIZE), b""), None if default else _MAX_CHUNK_COUNT)
    sample = next((chunk + stream.read(_CHUNK_SIZE) for chunk in chunks if not chunk.isascii() or 0 in chunk), b"")
    stream.seek(0)
    if not sample:
        return "utf_8"
    import chardet

    # Line noise and the padding of a preallocated log are no evidence of an encoding.
    sample = _NOISE_LINE.sub(lambda line: re.sub(rb"[^\0 -~]", b"?", line[0]), sample.rstrip(b"\0"))
    match = chardet.detect(sample, max_bytes=2 * _CHUNK_SIZE, include_encodings=_ENCODINGS, no_match_encoding=None)
    encoding = None if match["encoding"] == "ascii" else match["encoding"]
    if default and not (_is_unicode(default) or _is_unicode(encoding or "")) and _can_decode(sample, default):
        return default
    return encoding or "utf_8"


def _can_decode(sample: bytes, encoding: str) -> bool:
    try:
        sample.decode(encoding, ERROR_HANDLER)
    except UnicodeError, LookupError:
        return False
    return True


def _is_unicode(encoding: str) -> bool:
    return encoding.lower().startswith("utf")
