"""Keeps generated code on disk, so that a graph is compiled once for all processes.

An entry is one file: a digest of its key and its code, and then the code, as a zip archive of the
shared object and any GPU binaries. It appears by a rename and is checked when it is read, so
processes need no locks, and a damaged one is only a miss.
"""

import contextlib
import functools
import hashlib
import io
import logging
import os
import re
import tempfile
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path

import tallow_native
from tallow.errors import ArgumentError

_FORMAT = "code-v1"  # names the folder of the entries, in which nothing else may be kept
_DEFAULT_MEGABYTES = 1024
_DIGEST_BYTES = hashlib.sha256().digest_size
# The lines of /proc/cpuinfo that decide the instructions and the tuning, on x86 and on Arm.
_CPU_LINE = re.compile(rb"^(?:model|cpu family|flags|Features|CPU part)\b.*", re.MULTILINE)


_log = logging.getLogger("tallow.cache")


def write_code(path: Path, source: bytes, options: str, generate: Callable[[Path], None]) -> None:
    """Writes to `path`, and beside it, what `generate` does.

    That must depend only on `source`, `options` and the name of `path`.
    """
    limit = _limit()
    if not limit:
        generate(path)
        return
    settings = [options, path.name, os.environ.get("TALLOW_LIBDEVICE", "")]
    key = _digest(_compiler_and_cpu(), *map(os.fsencode, settings), source)
    entry = _folder() / key.hex()
    if (code := _read(entry, key)) is not None:
        _log.info("hit %s", entry)
        zipfile.ZipFile(io.BytesIO(code)).extractall(path.parent)
        return
    _log.info("miss %s", entry)
    generate(path)
    try:
        _store(entry, key, _archive(path))
        _trim(entry.parent, limit)
    except OSError as error:
        warnings.warn(f"Tallow cannot write its cache: {error}", RuntimeWarning, stacklevel=1)


def _folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    chosen = os.environ.get("TALLOW_CACHE_DIR") or f"{caches}/tallow"
    return Path(os.path.expanduser(chosen), _FORMAT)


def _limit() -> int:
    text = os.environ.get("TALLOW_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not text.strip().isdecimal():
        raise ArgumentError(f"TALLOW_CACHE_MB must be a whole number of megabytes, not {text!r}")
    return int(text) << 20


def _digest(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).digest()


@functools.cache
def _compiler_and_cpu() -> bytes:
    """The library's own bytes tell apart even two builds of one version."""
    compiler = (tallow_native.PREFIX / "lib" / "libTallow.so").read_bytes()
    cpu = set(_CPU_LINE.findall(Path("/proc/cpuinfo").read_bytes()))
    return _digest(compiler, *sorted(cpu))


def _read(entry: Path, key: bytes) -> bytes | None:
    try:
        data = entry.read_bytes()
    except OSError:
        return None
    digest, code = data[:_DIGEST_BYTES], data[_DIGEST_BYTES:]
    if digest != _digest(key, code):
        return None
    with contextlib.suppress(OSError):  # A cache may be read-only.
        os.utime(entry)
    return code


def _archive(path: Path) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for file in path.parent.glob(f"{path.stem}*"):
            archive.writestr(zipfile.ZipInfo(file.name), file.read_bytes())
    return buffer.getvalue()


def _store(entry: Path, key: bytes, code: bytes) -> None:
    entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # What a killed process leaves of this ages out with the entries.
    with tempfile.NamedTemporaryFile(dir=entry.parent, delete=False) as file:
        file.write(_digest(key, code) + code)
    os.replace(file.name, entry)


def _trim(folder: Path, limit: int) -> None:
    """Removes the entries that were used longest ago. Another process may be doing so too."""
    entries = []
    for entry in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            status = entry.stat()
            entries.append((status.st_mtime_ns, status.st_size, entry))
    kept = 0
    for _, size, entry in sorted(entries, reverse=True):
        kept += size
        if kept > limit:
            entry.unlink(missing_ok=True)
