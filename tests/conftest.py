import atexit
import gc
import os
import shutil
import tempfile
import warnings
from pathlib import Path

os.environ.setdefault("MPLBACKEND", "agg")
# Test processes share one accelerator, so none may claim most of its memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    # Most of the run is compilation, and many files compile the same fit.
    os.environ["JAX_COMPILATION_CACHE_DIR"] = cache = tempfile.mkdtemp()
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    atexit.register(shutil.rmtree, cache, ignore_errors=True)
# These passes only speed up loops, and take a twentieth of the time to compile.
LOOP_PASSES = "simplify-while-loops,while-loop-invariant-code-motion,while-loop-constant-sinking"
os.environ.setdefault("XLA_FLAGS", f"--xla_disable_hlo_passes={LOOP_PASSES}")
gc.set_threshold(100_000)  # tracing makes many small objects

import jax
import pytest

jax.config.update("jax_enable_x64", True)
# LLVM's optimiser is a third of the time, and matters only to speed and the last bits.
jax.config.update("jax_disable_most_optimizations", True)
jax.config.update("jax_traceback_in_locations_limit", 0)
OPTIMISED = jax.make_user_context(False)  # keeps the two kinds of program apart in jit's caches


# These share most of their compiled programs, so they run in one process.
FITTING = "copula docs everyday_data examples fit fit_accuracy fit_transforms inference mixture"
FITTING += " names plot regression scale storage"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        name = item.path.stem.removeprefix("test_")
        item.add_marker(pytest.mark.xdist_group("fitting" if name in FITTING.split() else name))


@pytest.fixture(autouse=True, scope="module")
def release_compiled_programs():
    """Compiled kernels hold some of a process's 65,530 memory maps."""
    yield
    if (maps := Path("/proc/self/maps")).exists() and maps.read_bytes().count(b"\n") > 35_000:
        jax.clear_caches()


@pytest.fixture
def full_compilation():
    """For tests of the last bits, and for those that run for longer than they compile."""
    jax.config.update("jax_disable_most_optimizations", False)
    with OPTIMISED(True):
        yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def float32():
    with jax.enable_x64(False):
        yield


@pytest.fixture
def any_status():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fit status is")
        yield
