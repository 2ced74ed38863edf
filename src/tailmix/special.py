"""The logarithm of the modified Bessel function of the second kind."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from tailmix.inputs.numbers import Numbers, as_numbers
from tailmix.numerics.backend.jet import cumulants, indices, value_with_jet
from tailmix.numerics.backend.placement import on_any_mesh
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.bessel import table, trapezoid
from tailmix.numerics.bessel.integrand import Peak
from tailmix.numerics.bessel.rules import log_moments
from tailmix.numerics.elementary import common_float, is_double

# The exponent at the peak, v asinh(v / z) - sqrt(v^2 + z^2), is zero at z / v = 0.6627434...
# (the Laplace limit). It is kept as 1/2 + 1/8 + the rest, so that z - ratio v is nearly exact.
_ZERO_RATIO_REST = 0.03774341934918158097474
_ZERO_RATIO = 0.625 + _ZERO_RATIO_REST
_ZERO_CURVATURE = math.hypot(1, _ZERO_RATIO)


@in_default_settings
def log_kv(v: Numbers, z: Numbers) -> Array:
    """The logarithm of the modified Bessel function of the second kind.

    Args:
        v: The order: any real numbers.
        z: The argument, broadcast with `v`. Zero gives inf, inf gives -inf, and a negative one NaN.

    Returns:
        log K_v(z), differentiable to any order in both arguments.

    Example:
        >>> print(f"{tm.log_kv(0.5, 1.0):.4f}")
        -0.7742
    """
    return _log_kv(as_numbers(v, "v"), as_numbers(z, "z"))


@in_default_settings
def log_kve(v: Numbers, z: Numbers) -> Array:
    """The logarithm of the exponentially scaled Bessel function.

    Args:
        v: The order: any real numbers.
        z: The argument, as for `log_kv`.

    Returns:
        log K_v(z) + z, without the cancellation of that sum for large z.
    """
    return _log_kve(as_numbers(v, "v"), as_numbers(z, "z"))


def _peak_exponent(peak: Peak) -> Array:
    """v mode - curvature, measured from where it vanishes so that it does not cancel there."""
    v, z = peak.v, peak.z
    distance = ((z - v / 2) - v / 8) - _ZERO_RATIO_REST * v
    rise = distance * ((z + _ZERO_RATIO * v) / (peak.curvature + _ZERO_CURVATURE * v))
    growth = (_ZERO_RATIO / (1 + _ZERO_CURVATURE) * rise - distance) / z
    return v * jnp.where(growth < 1e3, jnp.log1p(growth), peak.mode - _ZERO_CURVATURE) - rise


def _higher_derivatives(v: Array, z: Array, degree: int) -> list[Array]:
    """Derivatives of log K from degree 2 up, as cumulants of (t, -cosh t)."""
    peak = Peak.of(v, z)
    wanted = indices(2, degree)[1:]
    # Terms odd in v vanish with it. Taking t from 0, with each node and its mirror image
    # together, keeps their relative accuracy.
    nearly_even = v * (peak.mode + peak.window(degree)[1]) < 1

    def terms(node: trapezoid.Node) -> list[Array]:
        weight, mirror = jnp.exp(-node.drop), jnp.exp(node.log_mirror)
        cosh_change = node.drop + v * node.u  # z (cosh t - cosh mode)

        def power(i: int) -> Array:
            from_zero = node.t**i * (-jnp.expm1(node.log_mirror) if i % 2 else 1 + mirror)
            from_mode = node.u**i + mirror * (node.u - 2 * node.t) ** i
            return jnp.where(nearly_even, from_zero, from_mode)

        return [weight * power(i) * cosh_change**j for i, j in wanted]

    _, moments = trapezoid.integrate(peak, degree, terms)
    scaled = cumulants(dict(zip(wanted, moments, strict=True)))
    return [functools.reduce(jnp.multiply, [-1 / z] * j, scaled[i, j]) for i, j in wanted[2:]]


def _from_summary(v: Array, z: Array, values: Sequence[Array], scaled: bool) -> list[Array]:
    peak = Peak.of(v, z)
    width, *moments = values
    excess = v * (v / (peak.curvature + z))  # curvature - z
    exponent = v * peak.mode - excess if scaled else _peak_exponent(peak)
    jet = [exponent + (width - math.log(2))]
    if moments:
        mean, log_spread = moments
        at_mode = (excess if scaled else peak.curvature) / z
        jet += [-at_mode - jnp.exp(log_spread + jnp.log(z / 2)), peak.mode + mean]
    return jet


def _evaluate(v: Array, z: Array, *, degree: int, scaled: bool) -> list[Array]:
    if degree == 0 and table.pays(v, z) and is_double(z):
        # Double precision has the digits to spare for a table of the result itself.
        (value,) = table.tabulated(
            lambda v, z: _from_summary(v, z, trapezoid.log_moments(v, z, 0), scaled=True),
            abs(v),
            z,
            fused=True,
        )
        return [value if scaled else value - z]
    jet = [*log_moments(abs(v), z, min(degree, 1), functools.partial(_from_summary, scaled=scaled))]
    if degree > 1:
        jet += _higher_derivatives(abs(v), z, degree)
    pairs = zip(indices(2, degree), jet, strict=True)
    return [jnp.sign(v) * value if i % 2 else value for (i, _), value in pairs]


_for_ordinary_arguments = value_with_jet("log_kv", _evaluate)


def _log_k(v: Array, z: Array, scaled: bool) -> Array:
    v, z = common_float((v, z))
    finite_order, ordinary = jnp.isfinite(v), (z > 0) & (z < jnp.inf)
    safe = jnp.where(finite_order, v, 0), jnp.where(ordinary, z, 1)
    value = _for_ordinary_arguments(*safe, scaled=scaled)
    limit = jnp.where(z == jnp.inf, -jnp.inf, jnp.inf)
    defined = (z >= 0) & ~jnp.isnan(v)
    return jnp.where(defined, jnp.where(finite_order & ordinary, value, limit), jnp.nan)


_log_kv = jax.jit(on_any_mesh(functools.partial(_log_k, scaled=False)))
_log_kve = jax.jit(on_any_mesh(functools.partial(_log_k, scaled=True)))
