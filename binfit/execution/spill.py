"""Storage for batches beyond the memory cap: an anonymous temporary file, which is removed on any exit."""

import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO, Any

import numpy as np

from binfit.errors import InputError


class SpillFile:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - closed when the last loader is freed
        self._lock = threading.Lock()  # guards the file offset
        weakref.finalize(self, _close_file, self._file)

    def store_item(self, item: object) -> Callable[[], Any]:
        """Write `item`, and return a thread-safe loader for it."""
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(item, protocol=5, buffer_callback=buffers.append)
        try:
            with self._lock:
                extents = [(self._file.seek(0, os.SEEK_END), self._file.write(buffer.raw())) for buffer in buffers]
                self._file.flush()
        except OSError as error:
            raise InputError(
                f"The data exceeds the memory cap, and the temporary file in {tempfile.gettempdir()} could not be "
                f"written: {error.strerror}. Set TMPDIR to a larger disk, or raise <option:memory>.",
                "output",
            ) from error
        return partial(self._load_item, pickled, extents)

    def _load_item(self, pickled: bytes, extents: list[tuple[int, int]]) -> Any:
        buffers = [np.empty(size, np.uint8).data for _, size in extents]
        for buffer, (offset, _) in zip(buffers, extents):
            if hasattr(os, "preadv"):  # needs no lock
                os.preadv(self._file.fileno(), [buffer], offset)
            else:
                with self._lock:
                    self._file.seek(offset)
                    self._file.readinto(buffer)
        return pickle.loads(pickled, buffers=buffers)


def _close_file(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing repeats a failed write, which has been reported
        file.close()
