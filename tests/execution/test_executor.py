"""The executor, the spill file and resource detection, without the CLI."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from binfit.errors import InputError, format_flag, render_options
from binfit.execution.executor import Executor
from binfit.execution.resources import get_available_memory, get_cpu_count
from binfit.execution.spill import SpillFile

GIGABYTE = 1 << 30


def test_nested_map_runs_inline():
    executor = Executor(2, GIGABYTE)

    def is_inner_map_inline(_):
        return set(executor.map(lambda _: threading.get_ident(), range(5))) == {threading.get_ident()}

    # One outer item leaves a pool thread free, so a regression fails instead of deadlocking.
    assert list(executor.map(lambda index: index or is_inner_map_inline(index), range(2))) == [True, 1]
    assert all(executor.map(is_inner_map_inline, range(20)))


def test_concurrent_runs_keep_their_results_in_order():
    def run_map(offset):
        return list(Executor(2, GIGABYTE).map(lambda index: index + offset, range(200)))

    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(run_map, range(4))) == [list(range(offset, offset + 200)) for offset in range(4)]


def test_closing_one_executor_leaves_the_shared_pool_usable():
    Executor(2, GIGABYTE).close()
    assert list(Executor(2, GIGABYTE).map(abs, [-1, -2, -3])) == [1, 2, 3]


def test_reservation_ends_when_the_array_is_freed():
    executor, array = Executor(1, GIGABYTE), np.zeros(1_000)
    assert executor.try_reserve([array, array[:10]])
    assert executor.capacity - executor.available_bytes == array.nbytes
    del array
    assert executor.available_bytes == executor.capacity


def test_memory_error_names_the_option_for_each_interface():
    with pytest.raises(InputError, match=r'memory="\d+M"') as raised:
        Executor(1, GIGABYTE).require_memory(2 * GIGABYTE, "The rows")
    assert f"--memory {raised.value.details['megabytes']}M" in render_options(raised.value.template, format_flag)


@pytest.mark.parametrize("has_preadv", [True, False])
def test_spilled_items_load_from_several_threads(monkeypatch, has_preadv):
    if not has_preadv:
        monkeypatch.delattr(os, "preadv", raising=False)
    spill_file, loaders = SpillFile(), []
    for index in range(50):
        loaders.append(spill_file.store_item(np.full(5_000, index)))
        loaders[0]()  # a read between writes must not move the next write
    arrays = Executor(2, GIGABYTE).map(lambda load: load(), loaders)
    assert [set(array.tolist()) for array in arrays] == [{index} for index in range(50)]


def test_resources_are_detected_without_sysconf(monkeypatch):
    monkeypatch.delattr(os, "sysconf", raising=False)
    assert get_available_memory() > 0
    assert 1 <= get_cpu_count() <= os.process_cpu_count()


def test_resources_module_does_not_import_numpy():
    code = "import sys, binfit.execution.resources; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
