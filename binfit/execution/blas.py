"""binfit runs one thread for each core itself, so BLAS must use one thread while any call is running."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

lazy from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limiters: list[Any] = []  # one entry for each running call; the first restores the original limits


@cache
def _get_controller() -> Any:
    was_set = "KMP_DUPLICATE_LIB_OK" in os.environ  # importing threadpoolctl sets it
    controller = ThreadpoolController()
    if not was_set:
        os.environ.pop("KMP_DUPLICATE_LIB_OK", None)
    return controller


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    if os.environ.get("OPENBLAS_NUM_THREADS") == os.environ.get("MKL_NUM_THREADS") == "1":
        yield
        return
    with _lock:
        _limiters.append(None if _limiters else _get_controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            if limiter := _limiters.pop():
                limiter.restore_original_limits()
