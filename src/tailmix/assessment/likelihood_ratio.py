"""The likelihood ratio test of one fit against a wider one."""

from typing import NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaincc

from tailmix.fitting.engine.result import Fit
from tailmix.fitting.engine.status import Status
from tailmix.fitting.models.gh.family import Family
from tailmix.inputs.checks import require
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.gig.integral import INTERIOR

# A statistic below the first means that the wider fit missed its maximum. One below the second is
# zero, to within the fits' tolerance.
_LEAST_STATISTIC, _NO_GAIN = -0.1, 1e-3


class LikelihoodRatio(NamedTuple):
    """The result of `likelihood_ratio_test`.

    Attributes:
        statistic: Twice the gain in log-likelihood.
        dof: How many more parameters the wider fit has.
        p_value: The chance of a statistic so large, if the restricted family is right.
    """

    statistic: Array
    dof: int
    p_value: Array


@in_default_settings
def likelihood_ratio_test(restricted: Fit, full: Fit) -> LikelihoodRatio:
    """Test a fit against a wider one to the same data and weights.

    Args:
        restricted: A fit whose family, with the values that it fixes, lies inside that of `full`.
            Any covariates must be among those of `full`, which is checked only by their names.
        full: The wider fit.

    Returns:
        The statistic, its degrees of freedom and the p-value. When traced, fits that cannot be
        compared give NaN.
    """
    small, large = restricted.model, full.model
    if not (isinstance(small, Family) and isinstance(large, Family)):
        raise ValueError("this tests fits from `fit`; compare mixtures and copulas by AIC or BIC")
    few, many = (getattr(fit, "covariates", None) for fit in (restricted, full))
    if few and many and not set(few) <= set(many):
        raise ValueError(f"the fits are not nested: full lacks {sorted(set(few) - set(many))}")
    dof = large.parameter_count - small.parameter_count
    if small.shrunk or large.shrunk:
        raise ValueError("a fit with shrinkage is not a maximum of the likelihood")
    if dof < 1 or not _is_nested(small, large):
        raise ValueError(f"restricted must be a special case of full, but got {small} and {large}")
    statistic = 2 * (full.log_likelihood - restricted.log_likelihood)
    statistic = full._if_weights_count_rows(statistic, "a test")

    for holds, message in (
        (restricted._has_data_of(full), "the fits must be to the same data and weights"),
        (
            _has_fixed_values_of(restricted, full),
            "the fits are not nested: restricted must have the mu, p or dof that full fixes",
        ),
        (
            _is_at_supremum(restricted) & _is_at_supremum(full),
            f"both fits must converge, or reach a limit: {restricted.status!r}, {full.status!r}",
        ),
        (
            statistic > _LEAST_STATISTIC,
            "full fits worse than restricted; refit it with init=restricted",
        ),
    ):
        require(holds, message)
        statistic = jnp.where(holds, statistic, jnp.nan)
    statistic = jnp.maximum(statistic, 0)

    def tail(dof: int) -> Array:
        return gammaincc(dof / 2, statistic / 2) if dof else 0 * statistic + (statistic <= _NO_GAIN)

    # In theory any boundary gives an even mixture of two chi-squares. At a = 0 or b = 0 that
    # rejects up to twice too often in samples of hundreds, so only the normal limit takes it.
    one_sided = small.is_normal and not large.is_normal and large.symmetric
    return LikelihoodRatio(statistic, dof, (tail(dof) + tail(dof - one_sided)) / 2)


def _is_at_supremum(fit: Fit) -> Array:
    reached = Status.CONVERGED, Status.NORMAL_LIMIT, Status.SINGULAR_DISPERSION
    return jnp.isin(fit.status_code, np.array(reached))


def _is_nested(small: Family, large: Family) -> bool:
    if small.is_normal:  # which needs a free p or omega to be reached
        mixing = large.is_normal or not large.fixed_order or large.edge == INTERIOR
    else:
        edge = large.edge in (INTERIOR, small.edge)
        mixing = not large.is_normal and edge and small.fixed_order >= large.fixed_order
    factors = large.factors is None or small.factors is not None and small.factors <= large.factors
    fixed = small.symmetric >= large.symmetric and small.fixed_mu >= large.fixed_mu
    fixed &= small.covariates <= large.covariates
    return small.d == large.d and mixing and factors and fixed


def _has_fixed_values_of(restricted: Fit, full: Fit) -> Array:
    small, large = cast(Family, restricted.model), cast(Family, full.model)
    one, two, same = restricted.dist, full.dist, jnp.array(True)
    if large.fixed_order and not small.is_normal:
        same &= jnp.isclose(one.mixing.p, two.mixing.p, rtol=1e-6, atol=0)
    if large.fixed_mu:
        equal = jnp.isclose(one.mu, two.mu, rtol=1e-6, atol=0)
        same &= equal.all(-1) if one.event_shape else equal
    return same
