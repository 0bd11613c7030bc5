import pytest

from trackassess.numerics import jit as compiled


@pytest.fixture(params=["interpreted", "compiled"])
def both_forms(request, monkeypatch):
    """Run a test with the kernels as plain Python, and again through numba."""
    monkeypatch.setattr(compiled, "MAX_INTERPRETED_ROWS", 10**18 if request.param == "interpreted" else 0)
