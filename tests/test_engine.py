"""The engine on a model that has nothing to do with GH laws: the location of a Cauchy law."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import optimize
from support import KEY, assert_close, central_differences

from tailmix.fitting.data.rows import Rows
from tailmix.fitting.engine import curvature, descent, loop
from tailmix.fitting.engine.model import FINISHED, Evaluation, Model
from tailmix.fitting.engine.rounds import in_rounds
from tailmix.fitting.engine.status import Status

X = np.r_[np.linspace(-1, 1, 10), np.linspace(19, 22, 15)]
BUDGET = loop.Budget(tolerance=1e-12, max_steps=500)


class CauchyLocation(Model):
    """Its likelihood has a maximum at each cluster of the data. EM takes weighted means."""

    start: jax.Array
    second_start: jax.Array | None = None

    def sums(self, point, data):
        def term(rows, point):
            residual = rows.x[:, 0] - point
            trust = rows.weights * 2 / (1 + residual**2)
            return -rows.weights @ jnp.log1p(residual**2), trust @ residual, trust.sum(), len(rows)

        return data.total(term, point)

    def evaluate(self, point, sums):
        value, score, _, count = sums
        return Evaluation(value, value, 1e-14 * abs(value), count + 0 * value, score)

    def m_step(self, point, sums):
        return point + sums[1] / sums[2]

    def next_stage(self, stage, best):
        if self.second_start is None:
            return super().next_stage(stage, best)
        return jnp.where(stage == 0, 1, FINISHED), self.second_start


def rows_of(x):
    return Rows(jnp.asarray(x)[:, None], jnp.ones(len(x)))


def fitted(model, x=X):
    return loop.result(model, loop.run(model, rows_of(x), BUDGET, loop.init(model), 500))


def maximum(x, low, high):
    return optimize.brentq(lambda m: np.sum((x - m) / (1 + (x - m) ** 2)), low, high, xtol=1e-14)


def test_stages_keep_the_best_maximum():
    near, far = jnp.array(1.0), jnp.array(18.0)
    assert_close(fitted(CauchyLocation(near)).point, maximum(X, -1, 1), 1e-7)
    for model in CauchyLocation(near, far), CauchyLocation(far, near):
        outcome = fitted(model)
        assert outcome.status == Status.CONVERGED
        assert_close(outcome.point, maximum(X, 19, 22), 1e-7)


def test_gradient_fits():
    model, rows = CauchyLocation(jnp.array(18.0)), rows_of(X)
    by_gradient, adam = descent.ByGradient(model), optax.adam(0.1)
    state = descent.descend(
        model, rows, BUDGET, KEY, descent.begin_descent(model, adam), 600, adam, None
    )
    for outcome in (
        by_gradient.original(fitted(by_gradient)),
        descent.end_descent(model, rows, BUDGET, state),
    ):
        assert outcome.status == Status.CONVERGED
        assert_close(outcome.point, maximum(X, 19, 22), 1e-6)


def test_derivatives_and_standard_errors():
    model, best = CauchyLocation(jnp.array(18.0)), jnp.array(maximum(X, 19, 22))

    def location(x):
        return curvature.as_maximum((model, rows_of(x)), best, 0 * best, jnp.array(True))[0]

    assert_close(jax.grad(location)(X), central_differences(lambda x: maximum(x, 19, 22), X), 1e-8)
    found = curvature.uncertainty(
        model, rows_of(X), best, lambda point: point[None], coordinates=np.arange(1)
    )
    square = (X - best) ** 2
    assert_close(1 / found.covariance, np.sum(2 * (1 - square) / (1 + square) ** 2), 1e-12)


def test_rounds_return_to_python_and_change_nothing():
    model, rows, calls = CauchyLocation(jnp.array(10.0)), rows_of(X), []

    def run(state, until):
        calls.append(until)
        return jax.jit(loop.run)(model, rows, BUDGET, state, until)

    state = in_rounds(run, loop.init(model), work_a_step=1e12)
    assert calls[0] == 1 and len(calls) > 1
    assert_close(loop.result(model, state).point, fitted(model).point, 1e-14)
