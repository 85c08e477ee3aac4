"""Approved folders, and telling whether one is still the folder that was approved."""

import ctypes
import hashlib
import os
import secrets
import stat
import struct
import sys
from pathlib import Path

from bridge.errors import BridgeError, Refused
from bridge.state import config
from bridge.state.config import Config, Folder
from bridge.state.home import Home

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, _BTIME_OFFSET = -100, 0x100, 0x800, 80


def _birth(path: Path) -> object:
    if sys.platform != "linux":
        return path.lstat().st_birthtime
    answer = ctypes.create_string_buffer(256)
    failed = ctypes.CDLL(None).statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, answer)
    if failed or not struct.unpack_from("I", answer)[0] & _STATX_BTIME:
        raise ValueError("is on a file system that keeps no birth times, so a replacement could not be told from it")
    return struct.unpack_from("qI", answer, _BTIME_OFFSET)


def identity_of(path: Path) -> str:
    """Its inode and birth time. A new folder often gets the old inode, and a reboot can change the device number.

    Raises ValueError, with a cause that holds no path.
    """
    try:
        found = path.lstat()
        if not stat.S_ISDIR(found.st_mode) or Path(os.path.realpath(path)) != path:
            raise ValueError("is not a folder, or is reached through a symlink")
        if os.path.lexists(git := path / ".git") and {found.st_uid, git.lstat().st_uid} != {os.geteuid()}:
            raise ValueError("is a Git checkout that belongs to another user")
        return hashlib.sha256(repr((found.st_ino, _birth(path))).encode()).hexdigest()[:32]
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}") from None


def verify(folder: Folder) -> None:
    """Raises Refused."""
    try:
        if identity_of(Path(folder.path)) != folder.identity:
            raise ValueError("has been replaced since it was approved")
    except ValueError as error:
        raise Refused("folder_identity_changed", f"The folder {folder.name!r} {error}") from None


def approve(home: Home, given: Path, name: str | None) -> Folder:
    """A path that is already approved keeps its id, and gets the identity that it has now."""
    path, state = Path(os.path.realpath(given.expanduser())), home.path.resolve()
    if state.is_relative_to(path) or path.is_relative_to(state):
        raise BridgeError(
            f"An agent in {path} could change Bridge's own policy, in {state}. Approve a project's folder."
        )
    try:
        identity = identity_of(path)
        str(path).encode()
    except ValueError as error:
        raise BridgeError(
            f"{path} {'has a name that is not UTF-8' if isinstance(error, UnicodeError) else error}"
        ) from None

    def add(current: Config) -> dict[str, object]:
        others = [each for each in current.folders if each.path != str(path)]
        old = next((each for each in current.folders if each.path == str(path)), None)
        label = (name or (old.name if old else path.name)).strip()
        if not label.isprintable() or not 0 < len(label) <= 200 or "/" in label:
            raise BridgeError("A folder's name goes to the server. Give --name up to 200 characters, with no /.")
        if any(label in (each.name, each.id) for each in others):
            raise BridgeError(f"Another approved folder is named {label!r}. Give this one a --name.")
        id = old.id if old else f"fld_{secrets.token_hex(8)}"
        by_id = {each.id: each for each in current.folders}
        return {"folders": [*(by_id | {id: Folder(id=id, name=label, path=str(path), identity=identity)}).values()]}

    return next(each for each in config.change(home, add).folders if each.path == str(path))


def withdraw(home: Home, id_or_name: str) -> None:
    def remove(current: Config) -> dict[str, object]:
        kept = [each for each in current.folders if id_or_name not in (each.id, each.name)]
        if kept == current.folders:
            raise BridgeError(f"No approved folder is {id_or_name!r}. `crewx-bridge folder list` shows them.")
        return {"folders": kept}

    config.change(home, remove)
