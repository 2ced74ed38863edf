import atexit
import os
import shutil
import tempfile

os.environ.setdefault("MPLBACKEND", "agg")
# Test processes share one accelerator, so none may claim most of its memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    # Most of the run is compilation, and many files compile the same fit.
    os.environ["JAX_COMPILATION_CACHE_DIR"] = cache = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, cache, ignore_errors=True)

import jax
import pytest

jax.config.update("jax_enable_x64", True)


@pytest.fixture(autouse=True, scope="module")
def release_compiled_programs():
    yield
    jax.clear_caches()


@pytest.fixture
def float32():
    with jax.enable_x64(False):
        yield
