"""Student's t is the skew-t law with gamma = 0, and has closed forms.

They say nothing of a change in gamma, so a derivative in it always takes the general path.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tailmix.distributions.gig import InverseGamma
from tailmix.numerics.blocks import anywhere
from tailmix.numerics.inputs import is_traced
from tailmix.numerics.twins import with_jvp


class _Unskewed(InverseGamma):
    """Marks a law whose gamma is known to be zero. It does not leave the call that it serves."""


def marked_if_student(law: Any) -> Any:
    known = type(law.mixing) is InverseGamma and not is_traced(law.gamma)
    if not known or np.count_nonzero(np.asarray(law.gamma)):
        return law
    mixing = _Unskewed._unchecked(law.mixing.shape, law.mixing.scale)
    return law._unchecked(law.mu, law.gamma, law.dispersion, mixing)


def by_symmetry(
    general: Callable[..., Array], student: Callable[..., Array], law: Any, *values: Array
) -> Array:
    """general(law, *values), or student(law, *values) if every law of the batch is Student's t."""
    if not isinstance(law.mixing, InverseGamma):
        return general(law, *values)

    def spread(law: Any, *values: Array) -> Array:
        return student(law, *values) + jnp.zeros_like(law.gamma, shape=law.batch_shape)

    if isinstance(law.mixing, _Unskewed):
        return spread(law, *values)

    def either(law: Any, *values: Array) -> Array:
        # Without checkpoints, a gradient would fill the other branch's saved arrays with zeros.
        branches = (jax.checkpoint(branch, prevent_cse=False) for branch in (general, spread))
        return lax.cond(_is_skewed(law.gamma), *branches, law, *values)

    def differentiate(primals: tuple, tangents: tuple) -> Any:
        return eqx.filter_jvp(either if tangents[0].gamma is None else general, primals, tangents)

    return with_jvp(either, differentiate)(law, *values)


@jax.custom_jvp
def _is_skewed(gamma: Array) -> Array:
    return anywhere(gamma != 0)


@_is_skewed.defjvp
def _(*_: Any) -> Any:
    """This serves a derivative in gamma that is taken of one in something else."""
    return jnp.array(True), np.zeros((), jax.dtypes.float0)
