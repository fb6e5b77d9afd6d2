"""Machine code kept between processes: one file for each kernel, named by its key.

A file is a checksum followed by object code, and appears whole or not at all, so processes need no
lock. The cache is only a saving: where it cannot be read or written, kernels are compiled.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import sys
import tempfile
from pathlib import Path

from ..lazy import importing

_DEFAULT_MEGABYTES = 512
_CHECKSUM_BYTES = 32
_BLOCK = 4096
_ENTRY = re.compile(r"[0-9a-f]{64}\.kernel(\.\w+)?")  # with the suffix, it is still being written
_TALLY = "blocks-used"  # a byte for each block of the entries, so that few writes list the folder


def clear_cache() -> None:
    """Delete the compiled kernels on disk. Those that a process has loaded keep working.

    >>> clear_cache()
    """
    folder = _folder()
    if folder is not None and folder.is_dir():
        for path in (*_entries(folder), folder / _TALLY):
            path.unlink(missing_ok=True)


def read(key: str) -> bytes | None:
    """The code stored under a key, unless it is damaged or someone else could have written it."""
    if not _size_limit() or (folder := _folder()) is None:
        return None
    path = folder / f"{key}.kernel"
    try:
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, code = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if checksum != _checksum(key, code):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the least recently used go first
    return code


def write(key: str, code: bytes) -> None:
    content, room = _checksum(key, code) + code, _size_limit() // _BLOCK
    if (blocks := _blocks(len(content))) > room or (folder := _folder()) is None:
        return
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _write_whole(folder / f"{key}.kernel", content)
        with (folder / _TALLY).open("ab", buffering=0) as tally:
            tally.write(bytes(blocks))
            is_new = tally.tell() == blocks
            if is_new or tally.tell() > room:
                tally.truncate(_evict(folder, room if is_new else max(room * 3 // 4, blocks)))


def _folder() -> Path | None:
    """`None` for a user without a home folder, as in many containers."""
    with importing:
        import platformdirs

    try:
        root = os.environ.get("FUNCGRAD_CACHE_DIR")
        return Path(root or platformdirs.user_cache_dir("funcgrad", False), "kernels").expanduser()
    except RuntimeError:
        return None


def _size_limit() -> int:
    setting = os.environ.get("FUNCGRAD_CACHE_MB", "").strip() or str(_DEFAULT_MEGABYTES)
    if not setting.isdecimal():
        raise ValueError(
            f"FUNCGRAD_CACHE_MB must be a whole number, or 0 for no disk cache, not {setting!r}"
        )
    return int(setting) * 2**20


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _is_private(status: os.stat_result) -> bool:
    if sys.platform == "win32":
        return True  # the folder's access list decides
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & 0o022


def _write_whole(path: Path, content: bytes) -> None:
    descriptor, name = tempfile.mkstemp(prefix=f"{path.name}.", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        os.replace(name, path)
    except BaseException:
        Path(name).unlink(missing_ok=True)
        raise


def _blocks(nbytes: int) -> int:
    return -(-nbytes // _BLOCK)


def _entries(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if _ENTRY.fullmatch(path.name)]


def _evict(folder: Path, room: int) -> int:
    """Keep the most recently used entries that fit in `room` blocks, and give their size."""
    found = []
    for path in _entries(folder):
        with contextlib.suppress(FileNotFoundError):  # another process may be evicting too
            status = path.stat()
            found.append((status.st_mtime_ns, _blocks(status.st_size), path))
    used = sum(blocks for _, blocks, _ in found)
    for _, blocks, path in sorted(found):
        if used <= room:
            break
        path.unlink(missing_ok=True)
        used -= blocks
    return used
