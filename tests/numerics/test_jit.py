"""The choice between interpreted and compiled kernels, and the key of the compilation cache."""

import os
import runpy
import subprocess
import sys

import numpy as np
import pytest

from trackassess.numerics import jit

CALLEE_SOURCE = """
from trackassess.numerics.jit import jitable

@jitable
def scale_value(value):
    return {factor} * value
"""
PROGRESS_PROGRAM = """
import logging, sys
import numpy as np
from trackassess.numerics.grouping import group_rows

logging.basicConfig(level=logging.INFO, stream=sys.stdout)
group_rows(np.zeros(1_000_000, dtype=np.int32), 1)
print("numba" in sys.modules)
"""
KERNEL_SOURCE = """
def sum_values(values):
    def transform_value(value):
        return scale_value(value) + OFFSETS[0]

    return transform_value(values[0])
"""


def test_the_cache_key_changes_with_a_callee_or_a_constant_in_another_file(tmp_path):
    def compute_key(factor, offsets):
        (tmp_path / "callee.py").write_text(CALLEE_SOURCE.format(factor=factor))
        namespace = runpy.run_path(str(tmp_path / "callee.py")) | {"OFFSETS": offsets}
        exec(KERNEL_SOURCE, namespace)
        key, callees = jit.compute_cache_key(namespace["sum_values"])
        assert callees == [namespace["scale_value"]]
        return key

    assert compute_key(2, (1,)) == compute_key(2, (1,))
    assert len({compute_key(2, (1,)), compute_key(3, (1,)), compute_key(2, (5,))}) == 3


@pytest.fixture
def cached_names(monkeypatch):
    """Replace numba by a stub with a limit of 10 rows, and return the set of kernel names that count as cached."""
    names = set()
    monkeypatch.setattr(jit.Kernel, "_max_row_count", 0)
    monkeypatch.setattr(jit.Kernel, "_expected_row_count", 0)
    monkeypatch.setattr(jit, "MAX_INTERPRETED_ROWS", 10)
    monkeypatch.setattr(jit, "_create_dispatcher", lambda function: (lambda _: "compiled", function.__name__ in names))
    return names


def get_mode(values):
    return "interpreted"


def test_all_kernels_are_compiled_once_one_reaches_the_row_limit(cached_names):
    first, second = jit.kernel(get_mode), jit.kernel(get_mode)
    assert [first(np.zeros(6)), second(np.zeros(6))] == ["interpreted"] * 2
    assert [first(np.zeros(6)), second(np.zeros(1))] == ["compiled"] * 2


def test_a_vectorized_kernel_is_compiled_only_for_much_work(cached_names):
    assert jit.kernel(get_mode)(np.zeros(10)) == "compiled"
    repeated = jit.vectorized_kernel(get_mode)
    assert [repeated(np.zeros(100)) for _ in range(6)] == ["interpreted"] * 5 + ["compiled"]
    large = jit.vectorized_kernel(get_mode)
    assert [large(np.zeros(150)) for _ in range(2)] == ["interpreted", "compiled"]
    assert jit.vectorized_kernel(get_mode)(np.zeros(300)) == "compiled"


def test_a_cached_vectorized_kernel_is_used_once_numba_is_loaded(cached_names):
    cached_names.add("get_mode")
    vectorized = jit.vectorized_kernel(get_mode)
    assert vectorized(np.zeros(20)) == "interpreted"
    assert [jit.kernel(get_mode)(np.zeros(10)), vectorized(np.zeros(1))] == ["compiled"] * 2


def test_expected_rows_load_numba_for_the_first_call(cached_names):
    jit.Kernel.expect_rows(59)
    assert jit.kernel(get_mode)(np.zeros(1)) == "interpreted"
    jit.Kernel.expect_rows(60)
    assert jit.kernel(get_mode)(np.zeros(1)) == "compiled"
    assert jit.vectorized_kernel(get_mode)(np.zeros(1)) == "interpreted"
    jit.Kernel.expect_rows(600)
    assert jit.vectorized_kernel(get_mode)(np.zeros(1)) == "compiled"


def test_compilation_is_reported_only_without_a_cache(tmp_path):
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.check_output([sys.executable, "-c", PROGRESS_PROGRAM], env=environment, text=True) for _ in range(2)
    )
    assert "Compiling" in first and first.endswith("True\n")
    assert second == "True\n"
