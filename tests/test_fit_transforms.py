import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import KEY, assert_close, assert_trees_close, draw, normal_part

import tailmix as tm

X = draw(240, 2)


def test_rolling_windows_beside_bad_lanes():
    windows = np.stack([X[start : start + 120] for start in range(0, 120, 20)])
    windows[1, 5, 0], windows[2, :, 1], windows[3, 7, 1] = np.inf, 1.0, np.nan
    fits = jax.vmap(lambda x: tm.fit(x, "t"))(windows)
    assert fits.converged.tolist() == [True, False, False, True, True, True]
    assert (fits.status[1:3] == tm.Status.INVALID_DATA).all() and np.isnan(fits.dist.mu[1:3]).all()
    assert str(fits).endswith("(6,): 4 converged, 2 invalid data")
    assert fits.missing_cells.tolist() == [0, 0, 0, 1, 0, 0]
    for lane in (0, 3, 5):
        alone = tm.fit(windows[lane], "t")
        assert_trees_close(fits[lane].dist, alone.dist, 1e-8)
        assert_close(fits.log_likelihood[lane], alone.log_likelihood, 1e-12)


def test_implicit_gradients_in_data_weights_and_fixed_values():
    def summary(x, weights, p):
        fit = tm.fit(x, weights=weights, p=p, tolerance=1e-13)
        return fit.dist.mixing.omega + fit.dist.mean().sum() + fit.log_likelihood / 100

    rng = np.random.default_rng(0)
    point = X, rng.uniform(0.5, 2, len(X)), np.float64(-1.2)
    slopes = jax.jit(jax.grad(summary, (0, 1, 2)))(*point)
    for index, slope in enumerate(slopes):
        step = 1e-4 * rng.normal(size=slope.shape)
        up, down = (
            [x + sign * step if i == index else x for i, x in enumerate(point)] for sign in (1, -1)
        )
        assert_close((slope * step).sum(), (summary(*up) - summary(*down)) / 2, 1e-4, floor=0)


def test_gradients_on_a_boundary_in_the_normal_limit_and_at_a_spike():
    rng = np.random.default_rng(3)
    light = rng.random(150)
    heavy = draw(300, gig=(-3.0, 0.0, 6.0), seed=1)
    lanes = np.stack([heavy, np.r_[light, -light], np.r_[np.zeros(200), heavy[:100]]])

    def fitted_mean(x):
        fit = tm.fit(x, tolerance=1e-11)
        return fit.dist.mean(), fit

    slopes, fits = jax.jit(jax.vmap(jax.grad(fitted_mean, has_aux=True)))(lanes)
    assert fits.status.tolist() == [tm.Status.CONVERGED, tm.Status.NORMAL_LIMIT, tm.Status.SPIKE]
    assert fits.dist.mixing.a[0] == 0
    step = 1e-4 * rng.normal(size=300)
    expected = (fitted_mean(heavy + step)[0] - fitted_mean(heavy - step)[0]) / 2
    assert_close(slopes[0] @ step, expected, 1e-3, floor=0)
    assert_close(300 * slopes[1], 1, 1e-9)
    assert np.isnan(slopes[2]).all()


LAWS = [
    tm.GH(0.1, 0.2, 2.0, tm.GIG(1.0, 3.0, 0.5)),
    tm.GH.student_t(1e8, 1e-8, 0.3),
    tm.GH.normal(1.0, 2.0),
    tm.MultivariateGH.nig(*normal_part(2), 2.0),
    tm.MultivariateGH.hyperbolic(*normal_part(2), 2.0, 1.0),
    tm.MultivariateGH.variance_gamma([0, 1], [1, 0], tm.LowRank([[1], [2]], [1, 3]), 2.0),
    tm.GH.skew_t(0.0, 1.0, 2.0, 3.0).joint(),
    tm.GIG(0.2, 1.0, 0.0),
    tm.InverseGaussian(2.0, 3.0),
    tm.NormalGamma(1.0, 2.0, 3.0, 4.0),
]


@pytest.mark.parametrize("law", LAWS, ids=lambda law: type(law).__name__)
def test_unconstrain_keeps_the_family(law):
    parameters, constrain = tm.unconstrain(law)
    gauge = "mean" if isinstance(getattr(law, "mixing", None), tm.InverseGaussian) else "peak"
    expected = law.in_gauge(gauge) if hasattr(law, "in_gauge") else law
    assert_trees_close(constrain(parameters), expected, 1e-13)
    rng = np.random.default_rng(0)
    moved = constrain(jax.tree.map(lambda x: x + 2 * rng.normal(size=x.shape), parameters))
    assert jax.tree.structure(moved) == jax.tree.structure(law)
    assert np.isfinite(
        moved.log_prob(moved._typical() if hasattr(moved, "_typical") else moved.mu + 1)
    )
    if hasattr(law, "in_gauge"):
        assert_trees_close(moved.in_gauge(gauge), moved, 1e-12)
        assert np.any(moved.gamma) == np.any(law.gamma)
        if isinstance(law.mixing, tm.FixedOrderGIG):
            assert moved.mixing.p == law.mixing.p


@pytest.mark.parametrize(
    "options",
    [{}, {"optimizer": optax.adam(0.03)}, {"batch_size": 40, "key": KEY, "max_steps": 3000}],
    ids=["lbfgs", "adam", "minibatches"],
)
def test_gradient_fit_reaches_the_maximum_of_em(options):
    x = draw(512, 2) * [1e-6, 1e3] + 5
    fit = tm.fit_gradient(x, "nig", **options)
    assert fit.converged and type(fit.dist.mixing) is tm.InverseGaussian
    assert_close(fit.log_likelihood - tm.fit(x, "nig").log_likelihood, 0, 1e-3)


def test_gradient_fit_says_when_it_stops_short():
    with pytest.warns(tm.FitWarning, match="step budget"):
        assert not tm.fit_gradient(X, "nig", max_steps=2).converged


@pytest.mark.parametrize("traced", ["x", "weights", "mu"])
def test_a_traced_fit_has_no_host_callback(traced):
    """The other arguments are arrays that the function closes over."""
    given = {"x": jnp.asarray(X, jnp.float32), "weights": jnp.ones(len(X)), "mu": jnp.zeros(2)}
    program = jax.jit(lambda value: tm.fit(**given | {traced: value}).dist.mu).lower(given[traced])
    assert "callback" not in program.as_text() and program.out_info.dtype == jnp.float32
