"""Keeping compiled programs between runs."""

import os
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache


def enable_compilation_cache(directory: str | os.PathLike[str] | None = None) -> str:
    """Turn on JAX's persistent cache, so that the next run of a script compiles nothing.

    Naming a directory to JAX is not enough, because it leaves out programs that compile in under a
    second. This holds for all JAX code in the process. The cache is never trimmed, and can be
    deleted at any time. It holds code that will be run, so others must not be able to write to it.

    Args:
        directory: Where to keep it. By default, where JAX has been told to; or else `tailmix` in
            `XDG_CACHE_HOME` or `~/.cache`.

    Returns:
        The directory.
    """
    config: Any = jax.config
    if (directory := directory or config.jax_compilation_cache_dir) is None:
        directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tailmix")
    config.update("jax_compilation_cache_dir", directory := os.path.expanduser(directory))
    config.update("jax_persistent_cache_min_compile_time_secs", 0)
    config.update("jax_persistent_cache_min_entry_size_bytes", -1)
    compilation_cache.reset_cache()  # JAX looks for a cache only once
    return directory
