"""The memory and CPUs available to this process. Imports nothing heavy, so it can run before numpy is loaded."""

import os
from contextlib import suppress

_DEFAULT_MEMORY_BYTES = 1 << 33  # where the platform does not report its physical memory


def get_available_memory() -> int:
    """The smaller of the physical memory and the limits of this process's control groups, in bytes."""
    limits = [_get_physical_memory()]
    for membership in _read_lines("/proc/self/cgroup"):
        _, controllers, group = membership.split(":", 2)
        root, name = ("memory", "memory.limit_in_bytes") if "memory" in controllers else ("", "memory.max")
        if not controllers or root:
            segments = group.split("/")
            paths = (f"/sys/fs/cgroup/{root}{'/'.join(segments[: end + 1])}/{name}" for end in range(len(segments)))
            limits += [int(line) for path in paths for line in _read_lines(path) if line.isdigit()]
    return min(limits)


def get_cpu_count() -> int:
    """The smaller of this process's CPU affinity and the quota of its control group."""
    cpu_count = os.process_cpu_count() or 1
    with suppress(ValueError):  # there is no file, or the quota is "max"
        quota, period = map(int, " ".join(_read_lines("/sys/fs/cgroup/cpu.max")).split())
        cpu_count = min(cpu_count, -(-quota // period))
    return cpu_count


def _get_physical_memory() -> int:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except AttributeError, ValueError, OSError:
        return _DEFAULT_MEMORY_BYTES


def _read_lines(path: str) -> list[str]:
    try:
        with open(path, encoding="utf-8") as file:
            return file.read().splitlines()
    except OSError:
        return []
