"""What a law holds in its structure: a Cholesky factor, and what its family fixes."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import linalg, special
from support import KEY, assert_close, assert_trees_close, draw, normal_part

import tailmix as tm

MU, GAMMA, SIGMA = normal_part(3)
ROOT = np.linalg.cholesky(SIGMA)


def test_a_factor_gives_the_law_of_its_product():
    law, dense = (tm.MultivariateGH.nig(MU, GAMMA, s, 2.0) for s in (tm.Cholesky(-ROOT), SIGMA))

    @jax.jit
    def summary(law):
        derived = law, law.marginal([2, 0]), law.conditional(1, 0.4), law.rescale_mixing(3.0)
        derived += (law.affine(ROOT[1:], 1.0),)
        return [(x.log_prob(x.mu + 1), x.covariance()) for x in derived], law.project(MU)

    assert_trees_close(summary(law), summary(dense), 1e-12)
    assert type(law.marginal([2, 0]).dispersion) is tm.Cholesky
    parameters, constrain = tm.unconstrain(law)
    assert jax.tree.structure(constrain(parameters)) == jax.tree.structure(law)
    assert_close(constrain(parameters).covariance(), dense.covariance(), 1e-13)


@pytest.mark.usefixtures("float32")
def test_ill_conditioned_factors_in_float32():
    rng = np.random.default_rng(0)
    raw = rng.normal(size=(200, 20, 20)) / 2
    roots = np.float32(np.tril(raw, -1) + np.logaddexp(0, raw) * np.eye(20))
    x = np.float32(np.einsum("nij,nj->ni", roots, rng.normal(size=(200, 20))))

    def density(roots):
        values = tm.MultivariateGH.student_t(np.zeros(20), tm.Cholesky(roots), 5.0).log_prob(x)
        return values.sum(), values

    slopes, values = jax.jit(jax.grad(density, has_aux=True))(roots)
    white = linalg.solve_triangular(np.float64(roots), np.float64(x)[..., None], lower=True)
    expected = special.gammaln(12.5) - special.gammaln(2.5) - 10 * np.log(5 * np.pi)
    expected -= np.log(np.diagonal(roots, 0, 1, 2)).sum(1)
    assert_close(values, expected - 12.5 * np.log1p((white**2).sum((1, 2)) / 5), 1e-3)
    assert np.isfinite(slopes).all() and not np.triu(slopes, 1).any()


def test_a_dispersion_of_the_wrong_form_is_an_error_or_nan_in_its_lane():
    for form, good, bad, message in (
        (lambda matrix: matrix, SIGMA, ROOT, "as Cholesky"),
        (tm.Cholesky, ROOT, SIGMA, "zero above its diagonal"),
        (tm.Cholesky, ROOT, np.tril(ROOT, -1), "no zero on its diagonal"),
    ):

        def density(matrix, form=form):
            return tm.MultivariateGH.normal(MU, form(matrix)).log_prob(GAMMA)

        with pytest.raises(ValueError, match=message):
            density(bad)
        assert_close(jax.vmap(density)(np.stack([good, bad])), [density(good), np.nan], 1e-14)


def test_a_scalar_zero_is_a_gamma():
    assert_close(tm.MultivariateGH.nig(MU, 0, SIGMA, 1.0).gamma, np.zeros(3), 0)
    with pytest.raises(ValueError, match="unless it is zero"):
        tm.MultivariateGH.nig(MU, 0.1, SIGMA, 1.0)


def test_optimisers_cannot_leave_a_family():
    x, optimizer = draw(100), optax.adamw(0.01, weight_decay=0.1)
    laws = (
        tm.GH.student_t(0.1, 1.0, 5.0),
        tm.GH.normal(0.1, 1.0),
        tm.GH.hyperbolic(0.1, None, 1.0, 1.0, 1.0),
    )

    def step(carry, _):
        laws, state = carry
        slopes = jax.grad(lambda laws: -sum(law.log_prob(x).mean() for law in laws))(laws)
        change, state = optimizer.update(slopes, state, laws)
        return (optax.apply_updates(laws, change), state), None

    trained = jax.lax.scan(step, (laws, optimizer.init(laws)), length=20)[0][0]
    assert all(law.gamma == 0 and law.mu > 0.15 for law in trained)
    assert trained[2].mixing.p == 1


@pytest.mark.usefixtures("float32")
@pytest.mark.parametrize(
    "build",
    [
        lambda: tm.Gamma(0.01, 1.0),
        lambda: tm.InverseGamma(0.01, 1.0),
        lambda: tm.GH.variance_gamma(1.0, 0.3, 1.0, 0.02),
        lambda: tm.MultivariateGH.student_t(MU, SIGMA, 0.02),
        lambda: tm.NormalGamma(0.0, 1.0, 0.02, 1.0),
    ],
)
def test_draws_have_a_finite_density(build):
    law = build()
    assert jnp.isfinite(law.log_prob(law.sample(KEY, 500))).all()


def test_optimisers_that_a_gradient_fit_cannot_drive():
    needs_hessian = optax.GradientTransformationExtraArgs(
        lambda _: (), lambda slopes, state, _, *, hessian, **extra: (slopes / hessian, state)
    )
    for optimizer in optax.lookahead(optax.adam(0.1), 5, 0.5), needs_hessian:
        with pytest.raises(ValueError, match="cannot drive this optimizer"):
            tm.fit_gradient(draw(100), "nig", optimizer)
