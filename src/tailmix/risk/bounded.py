"""Least risk under bounds and trading costs, by a primal-dual interior-point method.

Each asset has a weight w and a trade size t, and four inequalities: w >= low, w <= high,
t >= w - current and t >= current - w. These are the rows of every array of shape (4, d). A Newton
step reduces to one linear system in Sigma plus a diagonal.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from tailmix.distributions.gh.dispersion import structure
from tailmix.numerics.backend.trees import choose
from tailmix.numerics.elementary import epsilon, smallest
from tailmix.numerics.linalg import diagonal, invert_positive, matmul, matvec
from tailmix.risk.measures import Risk, Tangent, secant_curvature

_MOST_STEPS = 200
_TO_THE_BOUNDARY = 0.995  # the share of the way that a step may go
_LEAST_CENTRING = 0.02  # the most by which a step tries to shrink the duality gap


def _tolerance(like: Array) -> float:
    return epsilon(like) ** 0.8


class Limits(NamedTuple):
    """For each asset. A bound may be infinite, and a cost zero."""

    low: Array
    high: Array
    current: Array
    cost: Array

    @property
    def in_force(self) -> Array:
        costly = self.cost > 0
        return jnp.stack([jnp.isfinite(self.low), jnp.isfinite(self.high), costly, costly])

    def margins(self, weights: Array, sizes: Array) -> Array:
        trades = weights - self.current
        # A little room leaves an interior also where the limits allow just one portfolio.
        room = _tolerance(weights)
        above, below = weights - self.low + room, self.high - weights + room
        margins = above, below, sizes - trades, sizes + trades
        return jnp.where(self.in_force, jnp.stack(margins), 1)


class _Iterate(NamedTuple):
    weights: Array
    sizes: Array
    slacks: Array  # equal to the margins, once the iterate is feasible
    prices: Array  # the inequalities' multipliers, in the unit of the objective
    binds: Array  # where an inequality holds a weight more firmly than the risk does
    equation_prices: Array
    unit: Array
    tangent: Tangent
    rho_curvature: Array
    last_length: Array
    risk: Array  # before the last step
    converged: Array
    steps: Array


def least_risk_bounded(
    risk: Risk, limits: Limits, mean: Array, target: Array | None
) -> tuple[Array, Array]:
    """The weights and their risk, or NaN if the search does not converge."""
    d, zero = len(mean), jnp.zeros_like(mean[0])
    rows, values = jnp.ones((1, d), mean.dtype), jnp.ones(1, mean.dtype)
    if target is not None:  # centred and scaled, so that the two equations are orthogonal
        centre, spread = mean.mean(), jnp.maximum(mean.std(), epsilon(mean) * abs(mean).max())
        spread = jnp.where(spread > 0, spread, 1)
        rows = jnp.stack([rows[0], (mean - centre) / spread])
        values = jnp.stack([values[0], (target - centre) / spread])

    weights = jnp.full_like(mean, 1 / d)
    sizes = jnp.abs(weights - limits.current) + 1 / d
    slacks = jnp.maximum(limits.margins(weights, sizes), 1 / d)
    start = _Iterate(
        weights=weights,
        sizes=sizes,
        slacks=slacks,
        prices=jnp.where(limits.in_force, 1 / (d * slacks), 0),
        binds=jnp.zeros_like(slacks, bool),
        equation_prices=jnp.zeros_like(values),
        unit=zero,
        tangent=Tangent(zero + jnp.nan, zero, zero),
        rho_curvature=zero,
        last_length=zero + 0.5,
        risk=zero,
        converged=jnp.array(False),
        steps=jnp.array(0),
    )

    def going(state: _Iterate) -> Array:
        return ~state.converged & (state.steps < _MOST_STEPS) & ~jnp.isnan(state.risk)

    end = lax.while_loop(going, functools.partial(_step, risk, limits, rows, values), start)
    weights = _on_the_constraints(end, limits, rows, values)
    # The risk was last evaluated within the tolerance of these weights, so its tangent will do.
    (k, value, slope), law = end.tangent, risk.law
    sigma = jnp.sqrt(structure(law.dispersion).quadratic_form(weights))
    least = sigma * (value - k * slope) + (weights * (slope * law.gamma - risk.mu)).sum()
    return choose(end.converged, (weights, least), (jnp.nan, jnp.nan))


def _step(risk: Risk, limits: Limits, rows: Array, values: Array, state: _Iterate) -> _Iterate:
    local, in_force = risk.at(state.weights), limits.in_force
    rho_curvature = secant_curvature(state.tangent, local.tangent, state.rho_curvature)
    gradient, curvature, bend = local.gradient, local.curvature, local.bend * rho_curvature**0.5
    size = curvature * structure(risk.law.dispersion).quadratic_form(state.weights)
    if risk.measure == "variance":  # a quadratic, to which any costs are added
        gradient, curvature, size = (2 * local.risk * x for x in (gradient, curvature, size))
        bend = risk.law.gamma * jnp.sqrt(2 * jnp.nan_to_num(risk.law.mixing.variance(), posinf=0))
    # The objective is measured in its present size, which can fall a long way from the start.
    unit = size + (limits.cost * jnp.abs(state.sizes)).sum()
    change_of_unit = jnp.where(state.steps == 0, 1, state.unit / unit)
    equation_prices = state.equation_prices * change_of_unit
    gradient, curvature, cost = gradient / unit, curvature / unit, limits.cost / unit
    bend /= jnp.sqrt(unit)

    # After the step, each price is `aim` less `stiffness` times the change of its margin.
    slacks, prices = state.slacks, state.prices * change_of_unit
    gap, tolerance = (slacks * prices).sum(), _tolerance(unit)
    centring = jnp.maximum(jnp.square(1 - state.last_length), _LEAST_CENTRING)
    barrier = jnp.maximum(centring * gap, tolerance / 10) / jnp.maximum(in_force.sum(), 1)
    violation = jnp.where(in_force, limits.margins(state.weights, state.sizes) - slacks, 0)
    stiffness = prices / slacks
    aim = jnp.where(in_force, barrier / slacks - stiffness * violation, 0)

    # Eliminate the trade sizes, then the prices of the equations.
    (low, high, buy, sell), (aim_low, aim_high, aim_buy, aim_sell) = stiffness, aim
    both = jnp.where(cost > 0, buy + sell, 1)
    size_alone, size_by_weight = (aim_buy + aim_sell - cost) / both, (buy - sell) / both
    force = aim_low - aim_high - aim_buy + aim_sell + (buy - sell) * size_alone - gradient
    shortfall = values - matvec(rows, state.weights)
    solve = functools.partial(risk.solve, curvature, low + high + 4 * buy * sell / both)
    force -= matmul(equation_prices, rows)  # or its rounding would swamp the last steps
    move, equation_move = _constrained_step(solve, force, rows, shortfall, bend)

    size_move = size_alone + size_by_weight * move
    margin_move = jnp.where(
        in_force, jnp.stack([move, -move, size_move - move, size_move + move]), 0
    )
    slack_move, price_move = margin_move + violation, aim - stiffness * margin_move - prices
    falls = jnp.maximum(-slack_move / slacks, -price_move / jnp.where(in_force, prices, 1))
    length = 1 / jnp.maximum(falls.max() / _TO_THE_BOUNDARY, 1)

    scale = 1 + jnp.abs(state.weights).sum()
    promised = curvature * structure(risk.law.dispersion).quadratic_form(move)
    errors = gap, promised, jnp.abs(violation).max() / scale, jnp.abs(shortfall).max() / scale
    return _Iterate(
        weights=state.weights + length * move,
        sizes=state.sizes + length * size_move,
        slacks=slacks + length * slack_move,
        prices=prices + length * price_move,
        binds=stiffness > curvature * risk.law._diagonal(),
        equation_prices=equation_prices + length * equation_move,
        unit=unit,
        tangent=local.tangent,
        rho_curvature=rho_curvature,
        last_length=length,
        risk=local.risk,
        converged=jnp.stack(errors).max() < tolerance,
        steps=state.steps + 1,
    )


def _constrained_step(
    solve: Callable[[Array], Array], force: Array, rows: Array, shortfall: Array, bend: Array
) -> tuple[Array, Array]:
    """The x with rows x = shortfall that minimises x' (M + bend bend') x / 2 - force' x, and the
    multipliers of those equations."""
    rows = jnp.concatenate([rows, bend[None]])
    solved = solve(jnp.concatenate([force[None], rows]))
    schur = matmul(rows, solved[1:].T)
    # The ridge lets the equations repeat each other, as they do when few assets are free.
    ridge = 8 * epsilon(force) * diagonal(schur) + smallest(force) ** 0.5
    schur += jnp.diag(ridge.at[-1].add(1))
    prices = matvec(invert_positive(schur), matvec(rows, solved[0]) - jnp.append(shortfall, 0))
    return solved[0] - matmul(prices, solved[1:]), prices[:-1]


def _on_the_constraints(end: _Iterate, limits: Limits, rows: Array, values: Array) -> Array:
    """The weights put exactly on the limits that bind, with the others meeting the equations."""
    binds = end.binds
    untraded = binds[2] & binds[3]
    pinned = jnp.where(untraded, limits.current, end.weights)
    pinned = jnp.where(binds[0], limits.low, jnp.where(binds[1], limits.high, pinned))
    freedom = jnp.where(binds[0] | binds[1] | untraded, 0, jnp.ones_like(pinned))
    gram = matmul(rows * freedom, rows.T)
    gram += jnp.diag(8 * epsilon(gram) * diagonal(gram) + smallest(gram) ** 0.5)
    correction = matmul(matvec(invert_positive(gram), values - matvec(rows, pinned)), rows)
    exact = jnp.clip(pinned + freedom * correction, limits.low, limits.high)
    error = jnp.abs(values - matvec(rows, exact)) / matvec(
        jnp.abs(rows), jnp.abs(exact) + smallest(exact)
    )
    # With too few free weights to meet the equations, the interior point has to do.
    inside = jnp.clip(end.weights, limits.low, limits.high)
    missing = 1 - inside.sum()
    room = jnp.minimum(jnp.where(missing > 0, limits.high - inside, inside - limits.low), 1)
    inside = jnp.clip(
        inside + missing * room / (room.sum() + smallest(room)), limits.low, limits.high
    )
    return jnp.where(error.max() < 16 * epsilon(exact), exact, inside)
