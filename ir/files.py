"""Reading files as people save them, and writing them atomically."""

import codecs
import gzip
import json
import os
import re
import shutil
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .errors import FileError, LimitError, UsageError

PathLike = str | os.PathLike[str]
MAX_FILE_BYTES = 1 << 30
_REQUIRED = object()
_JSON_KINDS = {
    str: "text",
    list: "a list",
    dict: "an object",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
}

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|(?://|#)[^\n]*|/\*.*?(?:\*/|\Z)', re.S)


def read_text(path: PathLike) -> str:
    """Return a UTF-8 or UTF-16 file's text, without a byte-order mark and with LF line ends.

    A file whose name ends in ``.gz`` is gzipped, here and in ``write_text``.
    """
    try:
        size, data = Path(path).stat().st_size, b""
        if Path(path).suffix == ".gz":
            with gzip.open(path) as stream:
                size = len(data := stream.read(MAX_FILE_BYTES + 1))
        elif size <= MAX_FILE_BYTES:
            data = Path(path).read_bytes()
    except (OSError, ValueError, TypeError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise FileError(f"{path}: cannot read it: {reason}") from error
    if size > MAX_FILE_BYTES:
        raise LimitError(f"{path}: the file is larger than the limit of {MAX_FILE_BYTES} bytes")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FileError(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8") from error
    if "\0" in text:
        raise FileError(f"{path}: this is not UTF-8 text (it holds NUL bytes); save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_text(path: PathLike, text: str) -> None:
    """Write ``text`` so that ``path`` holds its old contents or all of the new, never a part."""
    given = Path(path)
    target = given.resolve()
    draft = target.parent / f".{target.name[:100]}.{os.urandom(6).hex()}.tmp"
    try:
        if given.is_char_device() or given.is_fifo():  # Renaming would replace the device itself.
            given.write_text(text, encoding="utf-8")
            return
        try:
            with draft.open("xb") as stream:
                data = text.encode()
                stream.write(gzip.compress(data, mtime=0) if given.suffix == ".gz" else data)
                stream.flush()
                os.fsync(stream.fileno())
            if target.is_file():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except (OSError, UnicodeError) as error:
        raise FileError(f"{path}: cannot write it: {getattr(error, 'strerror', error)}") from error


def read_json(path: PathLike) -> Any:
    """Return a JSON file's contents. Comments are skipped; a repeated key is an error."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = dict(pairs)
        if len(fields) < len(pairs):
            repeated = next(key for key, _ in pairs if fields.pop(key, pairs) is pairs)
            raise FileError(f"{path}: the key {repeated!r} appears twice in one object")
        return fields

    text = read_text(path)
    if "/" in text or "#" in text:
        # Blanking comments, not cutting them, keeps the positions in error messages right.
        text = _STRING_OR_COMMENT.sub(lambda m: m[1] or re.sub(r"[^\n]", " ", m[0]), text)
    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise FileError(f"{path}:{error.lineno}:{error.colno}: not JSON: {error.msg}") from error
    except (RecursionError, ValueError) as error:
        raise LimitError(f"{path}: the JSON nests too deeply or holds too long a number") from error


def write_json(path: PathLike, kind: str, version: int, fields: Mapping[str, object]) -> None:
    """Write ``fields`` atomically, marked with the kind of file and its format version."""
    document = {"format": f"factfold-{kind}", "version": version, **fields}
    write_text(path, json.dumps(document, allow_nan=False) + "\n")


def check_format(document: object, kind: str, newest: int, where: PathLike) -> int:
    """Return the format version of a document from ``write_json``, or say why it is not one."""
    found = document.get("format") if isinstance(document, dict) else None
    if not isinstance(document, dict) or found != f"factfold-{kind}":
        raise FileError(f"{where}: expected the format 'factfold-{kind}', found {found!r}")
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise FileError(f"{where}: 'version' must be a whole number from 1 up, not {version!r}")
    if version > newest:
        raise FileError(
            f"{where}: format version {version} is newer than this factfold reads "
            f"(up to {newest}); upgrade factfold"
        )
    return version


def json_field(fields: object, key: str, kind: type, default: Any = _REQUIRED) -> Any:
    """Return a field of a JSON object, which must be of that kind; ``object`` admits any."""
    if not isinstance(fields, Mapping):
        raise UsageError(f"expected an object with the field {key!r}, not {json_excerpt(fields)}")
    entry = fields.get(key)
    if entry is None and default is _REQUIRED:
        raise UsageError(f"the field {key!r} is missing")
    fits = kind in (object, type(entry)) or (kind is float and type(entry) is int)
    if entry is not None and not fits:
        raise UsageError(f"{key!r} must be {_JSON_KINDS[kind]}, not {json_excerpt(entry)}")
    return default if entry is None else entry


def json_excerpt(entry: object) -> str:
    text = json.dumps(entry)
    return text if len(text) <= 60 else f"{text[:57]}..."
