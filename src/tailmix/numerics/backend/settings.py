"""Keeping this library's code apart from the strict settings under which users debug their own."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax

Function = TypeVar("Function", bound=Callable[..., Any])


def in_default_settings(function: Function) -> Function:
    """The function, run with jit on and with NumPy's promotion of ranks and types.

    Formulas here broadcast freely, and hold NaN in branches that they do not select. Compiled,
    they show `debug_nans` their results alone. JAX calls derivative, batching and lowering rules
    after the function that set them up has returned, so those need this too.
    """

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if _are_default():
            return function(*arguments, **options)
        with (
            jax.disable_jit(False),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            return function(*arguments, **options)

    return cast(Function, call)


def _are_default() -> bool:
    config: Any = jax.config
    return (
        not config.jax_disable_jit
        and jax.numpy_rank_promotion.value == "allow"
        and jax.numpy_dtype_promotion.value == "standard"
    )
