"""One set of contracts, for every law that is an exponential family."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from support import KEY, assert_close, assert_trees_close, central_differences, normal_part, quad

import tailmix as tm

N = 100_000
LAWS = {
    "gig": tm.GIG(-1.3, 0.7, 2.0),
    "inverse gaussian": tm.InverseGaussian(2.0, 3.0),
    "scalar joint, b = 0": tm.GH.variance_gamma(0.3, -0.4, 1.5, 7.0).joint(),
    "vector joint, a = 0": tm.MultivariateGH.skew_t(*normal_part(2), 14.0).joint(),
    "normal-gamma": tm.NormalGamma(1.0, 2.0, 9.0, 0.5),
}
each_law = pytest.mark.parametrize("law", LAWS.values(), ids=LAWS)


def flat(blocks, rows=()):
    return np.concatenate(
        [np.reshape(leaf, (*rows, -1)) for leaf in jax.tree.leaves(blocks)], axis=-1
    )


def within_sampling_error(terms, expected):
    assert_close(terms.mean(0) - expected, 0, 4.5, floor=terms.std(0) / np.sqrt(len(terms)) + 1e-12)


@each_law
def test_coordinates(law):
    x, kind = law.sample(KEY, N), type(law)
    statistics = flat(law.sufficient_statistics(x), (N,))
    exponent = statistics @ flat(law.natural()) - law.log_partition() + law.log_base_measure(x)
    assert_close(law.log_prob(x), exponent, 1e-12)
    within_sampling_error(statistics, flat(law.expectation()))
    assert_trees_close(kind.from_natural(law.natural()).natural(), law.natural(), 1e-13)
    assert_trees_close(kind.from_expectation(law.expectation()).natural(), law.natural(), 1e-10)
    fitted = kind.maximum_likelihood(x)
    assert 0 <= fitted.log_prob(x).sum() - law.log_prob(x).sum() < 20


@each_law
def test_gradient_of_the_log_partition_and_fisher_information(law):
    x, theta = law.sample(KEY, N), law.minimal_natural()
    scores = jax.jit(jax.jacfwd(lambda theta: law.with_minimal_natural(theta).log_prob(x)))(theta)
    within_sampling_error(scores, 0)
    within_sampling_error(scores[:, :, None] * scores[:, None, :], law.fisher_information())
    if not isinstance(law, tm.InverseGaussian):
        slope = jax.jit(jax.grad(lambda theta: type(law).from_natural(theta).log_partition()))
        assert_trees_close(slope(law.natural()), law.expectation(), 1e-12)


@each_law
def test_entropies(law):
    log_f, entropy = law.log_prob(law.sample(KEY, N)), law.entropy()
    within_sampling_error(-log_f, entropy)
    within_sampling_error((log_f + entropy) ** 2, law.varentropy())
    renyi = law.renyi_entropy([2.0, 1.0, 1 + 1e-9, 1 + 1e-3, -1.0])
    within_sampling_error(np.exp(log_f), np.exp(-renyi[0]))
    assert_close(
        renyi[1:], [*(entropy - np.array([0, 1e-9, 1e-3]) * law.varentropy() / 2), np.nan], 2e-6
    )


def test_closed_forms_of_the_gamma_law():
    shape = np.array([0.3, 2.0, 1e9])
    law = tm.Gamma(shape, 2.0)
    assert_close(law.entropy(), stats.gamma(shape, scale=0.5).entropy(), 1e-12)
    information = np.array([[special.polygamma(1, shape), [0.5] * 3], [[0.5] * 3, shape / 4]]).T
    assert_close(law.fisher_information(), information, 1e-10, floor=0)
    assert law.renyi_entropy(2.0)[0] == -np.inf
    assert tm.InverseGamma(0.5, 1.0).renyi_entropy(0.5) == np.inf
    assert tm.GIG(1.5, 1.0, 0.0).fisher_information()[1, 1] == np.inf


def test_entropy_gradient():
    def entropy(theta):
        return tm.GH(*theta[:3], tm.GIG(*theta[3:])).joint().entropy()

    theta = np.array([0.2, 0.4, 1.3, -0.8, 1.1, 2.0])
    assert_close(jax.jit(jax.grad(entropy))(theta), central_differences(entropy, theta), 1e-8)


def test_joint_density_marginal_and_posterior():
    law = tm.GH(0.2, 0.4, 1.3, tm.GIG(-0.8, 1.0, 1.0))
    joint, y = law.joint(), np.array([0.1, 1.0, 5.0])
    expected = stats.geninvgauss(-0.8, 1).logpdf(y) + stats.norm(
        0.2 + 0.4 * y, np.sqrt(1.3 * y)
    ).logpdf(2)
    assert_close(joint.log_prob(2.0, y), expected, 1e-13)
    assert_close(joint.posterior(2.0).log_prob(y) + joint.marginal().log_prob(2.0), expected, 1e-13)
    assert_close(joint.log_prob(2.0, [0.0, -1.0, np.inf]), -np.inf, 0)


def test_boundaries_survive_natural_coordinates():
    for name, zero in ("variance_gamma", "b"), ("skew_t", "a"):
        mu, gamma, sigma = (
            np.stack(part) for part in zip(*(normal_part(4, s) for s in range(20)), strict=True)
        )
        joint = getattr(tm.MultivariateGH, name)(mu, gamma, sigma, 0.8).joint()
        assert (getattr(tm.JointGH.from_natural(joint.natural()).law.mixing, zero) == 0).all()


def test_complete_data_fit_on_uncentred_data():
    x, y = tm.MultivariateGH.nig(*normal_part(2), 2.0).joint().sample(KEY, 1000)
    near, far = (
        tm.JointGH.maximum_likelihood((x + shift, y), mixing=tm.InverseGaussian).law
        for shift in (0, 1e8)
    )
    assert_close(far.dispersion, near.dispersion, 1e-7)
    assert_close(
        [near.mixing.mu, 1 / near.mixing.shape], [y.mean(), (1 / y - 1 / y.mean()).mean()], 1e-11
    )
    weights = np.arange(1000) % 3
    assert_trees_close(
        tm.Gamma.maximum_likelihood(y, weights),
        tm.Gamma.maximum_likelihood(np.repeat(y, weights)),
        1e-11,
    )


def test_bad_coordinates():
    joint = LAWS["vector joint, a = 0"]
    theta, eta = joint.natural(), joint.expectation()
    cases = [
        (tm.JointGH.from_natural, theta._replace(xx_over_y=-theta.xx_over_y), "negative definite"),
        (tm.JointGH.from_natural, theta._replace(inv_y=1.0), "outside the domain"),
        (tm.JointGH.from_natural, theta._replace(x=np.zeros(3)), "need shapes"),
        (tm.JointGH.from_expectation, eta._replace(y=0.1), r"eta2 \* eta3"),
        (
            tm.JointGH.from_expectation,
            eta._replace(xx_over_y=0 * eta.xx_over_y),
            "positive definite",
        ),
        (tm.NormalGamma.from_natural, [1, 1, 0, -1], "outside the domain"),
        (tm.NormalGamma.from_expectation, [1, 1, 0, 1], "eta1 >= log eta2"),
        (tm.Gamma.maximum_likelihood, [1, 2, -1], "inside the support"),
        (tm.JointGH, tm.GH.normal(0, 1), "has a density"),
    ]
    for build, value, message in cases:
        with pytest.raises(ValueError, match=message):
            build(value)
    traced = jax.vmap(lambda y: tm.JointGH.from_expectation(eta._replace(y=y)).log_partition())
    assert np.isnan(traced(jnp.array([eta.y, 0.1]))).tolist() == [False, True]


def test_varentropy_against_quadrature():
    peer = stats.geninvgauss(0.4, 0.5)
    moments = [quad(lambda y, k=k: peer.pdf(y) * peer.logpdf(y) ** k, 0, 300) for k in (1, 2)]
    assert_close(tm.GIG(0.4, 0.5, 0.5).varentropy(), moments[1] - moments[0] ** 2, 1e-10)
