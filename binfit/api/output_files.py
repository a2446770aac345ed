"""Output files that appear whole or not at all."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO
lazy import shutil

from binfit.errors import InputError, UsageError


def is_device(path: str) -> bool:
    """A device or a pipe cannot be replaced, only written to."""
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return is_special or os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))


def check_output_path(path: str, input_paths: Sequence[str], is_directory: bool = False) -> None:
    """Raise InputError if `path` is one of `input_paths`, or cannot be written."""
    for input_path in input_paths if os.path.isfile(path) else ():
        with suppress(OSError):
            if os.path.samestat(os.stat(path), os.fstat(0) if input_path == "-" else os.stat(input_path)):
                raise UsageError(f"{path} is an input of this run. Write to another path.")
    if is_device(path):
        return
    parent, problem = os.path.dirname(os.path.realpath(path)), None
    if is_directory and os.path.exists(os.path.normpath(path)) and not (os.path.isdir(path) and not os.listdir(path)):
        problem = "it exists, and is not an empty directory. Remove it first"
    elif not is_directory and (os.path.isdir(path) or path.endswith(("/", os.sep))):
        problem = "it is a directory. Name a file"
    elif not os.path.isdir(parent):
        problem = f"there is no directory {os.path.dirname(path)}. Create it first"
    elif not os.access(parent, os.W_OK) or (os.path.exists(path) and not os.access(path, os.W_OK)):
        problem = "permission denied"
    if problem:
        raise InputError(f"Cannot write {path}: {problem}.", "output")


@contextmanager
def translate_write_errors(path: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # the reader has exited, which is not an error of the input
        raise
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.", "output") from error


class OutputFiles:
    """A run's outputs are written under temporary names, and renamed together."""

    def __init__(self) -> None:
        self._final_paths: dict[str, str] = {}  # by temporary path
        self.lock = threading.RLock()  # a signal handler keeps it, so that nothing is created after its cleanup

    def _reserve_path(self, path: str) -> str:
        final = os.path.realpath(path)
        temporary = os.path.join(os.path.dirname(final), f".binfit-{os.urandom(6).hex()}.tmp")
        self._final_paths[temporary] = final
        return temporary

    def create_directory(self, path: str) -> str:
        with translate_write_errors(path), self.lock:
            os.mkdir(temporary := self._reserve_path(path), 0o700 if os.path.exists(path) else 0o777)
            _copy_permissions(path, temporary)
        return temporary

    @contextmanager
    def open_file(self, path: str) -> Iterator[IO[bytes]]:
        with translate_write_errors(path):
            if is_device(path):
                with open(path, "ab") as file:
                    yield file
                return
            with self.lock:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
                descriptor = os.open(
                    temporary := self._reserve_path(path), flags, 0o600 if os.path.exists(path) else 0o666
                )
            with open(descriptor, "wb") as file:
                _copy_permissions(path, temporary)
                yield file
                file.flush()
                os.fsync(descriptor)  # or a crash could leave the new name on an empty file

    def write_file(self, path: str, content: bytes) -> None:
        with self.open_file(path) as file:
            file.write(content)

    def commit_files(self) -> None:
        with self.lock:
            for temporary, final in list(self._final_paths.items()):
                with translate_write_errors(final):
                    if os.path.isdir(temporary):
                        _sync_directory(temporary)
                        if os.name == "nt" and os.path.isdir(final):  # Windows cannot rename onto a directory
                            os.rmdir(final)
                    os.replace(temporary, final)
                del self._final_paths[temporary]
                _sync_directory(os.path.dirname(final))

    def discard_files(self) -> None:
        while self._final_paths:
            temporary = self._final_paths.popitem()[0]
            with suppress(OSError):
                (shutil.rmtree if os.path.isdir(temporary) else os.unlink)(temporary)


def _copy_permissions(path: str, temporary: str) -> None:
    """Give `temporary` the owner, group, mode and access-control list of the `path` that it will replace."""
    if not os.path.exists(path):
        return
    status = os.stat(path)
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)) if hasattr(os, "chown") else ():
        with suppress(OSError):  # only root may change the owner, but a member may set the group
            os.chown(temporary, owner, group)
    shutil.copystat(path, temporary)
    os.utime(temporary)


def _sync_directory(path: str) -> None:
    with suppress(OSError):  # Windows and some file systems cannot sync a directory
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
