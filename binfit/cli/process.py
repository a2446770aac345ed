"""Process-wide settings and signals. Only the command line changes them."""

import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable

_TERMINATING_SIGNALS = (
    "SIGINT",
    "SIGTERM",
    "SIGHUP",
    "SIGQUIT",
    "SIGXCPU",
    "SIGUSR1",
    "SIGUSR2",
    "SIGALRM",
    "SIGBREAK",
)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def configure_libraries(thread_count: int) -> None:
    """Must run before numpy and polars load, which is when they read these variables."""
    for variable in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ[variable] = "1"  # binfit runs one thread for each core itself
    os.environ["POLARS_MAX_THREADS"] = str(thread_count)
    # glibc would return each pass's temporaries to the kernel, and fault them in again: a tenth of a large fit.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)


def install_signal_handlers(clean_up: Callable[[], None]) -> None:
    """On a terminating signal, call `clean_up` and exit as that signal would."""
    numbers = [getattr(signal, name) for name in _TERMINATING_SIGNALS if hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) is not signal.SIG_IGN]

    def handle_signal(number: int, frame: object = None) -> None:
        clean_up()
        if hasattr(signal, "sigwait"):
            ctypes.CDLL(None).signal(number, None)  # the default action, so that the shell and make see the signal
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
            signal.raise_signal(number)
        os._exit(128 + number)  # on Windows; and as a container's PID 1, which ignores the default action

    if hasattr(signal, "sigwait"):  # in a thread, since a handler would have to wait for polars or for a blocked read
        signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        threading.Thread(target=lambda: handle_signal(signal.sigwait(numbers)), daemon=True).start()
    else:
        for number in numbers:
            signal.signal(number, handle_signal)
