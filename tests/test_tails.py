import itertools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import optimize, special, stats
from support import (
    assert_close,
    central_differences,
    compiled_with_slopes,
    gh_log_density,
    normal_part,
    quad,
    scipy_mixing,
    table,
)

import tailmix as tm

ROWS = table("gh_1d")
NAMES = "mu", "gamma", "sigma2", "p", "a", "b"
SMALL = np.geomspace(1e-100, 0.5, 12)


def scalar_law(theta):
    return tm.GH(*theta[:3], tm.GIG(*theta[3:6]))


@pytest.mark.parametrize(("tail", "inverse"), [("log_cdf", "icdf"), ("log_sf", "isf")])
@pytest.mark.usefixtures("full_compilation")
def test_reference_table(tail, inverse):
    law = scalar_law([ROWS[name] for name in NAMES])
    assert_close(getattr(law, tail)(ROWS["x"]) - ROWS[tail], 0, 1e-10)
    miss = abs(getattr(law, inverse)(np.exp(ROWS[tail])) - ROWS["x"]) - 4 * np.spacing(
        abs(ROWS["x"])
    )
    used = (ROWS[tail] < -0.6) & np.isfinite(ROWS["log_pdf"])
    assert (miss * np.exp(ROWS["log_pdf"] - ROWS[tail]))[used].max() < 1e-10


def test_many_points_under_one_law_agree_with_the_table_and_are_monotone():
    steps = np.r_[0, np.sinh(np.linspace(-9, 9, 599))]
    both = jax.jit(lambda law, x: (law.log_cdf(x), jax.vmap(law.log_sf)(x)))
    for row in ROWS[::3]:
        law = scalar_law([row[name] for name in NAMES])
        below, above = both(law, row["x"] + steps * np.sqrt(row["sigma2"]))
        assert_close([below[0] - row["log_cdf"], above[0] - row["log_sf"]], 0, 1e-10)
        assert (np.diff(below[1:]) >= 1e-11 * below[2:]).all()
        assert (np.diff(above[1:]) <= -1e-11 * above[1:-1]).all()


def test_quantiles_of_many_points():
    q = np.geomspace(1e-100, 0.999, 600)
    for theta in [
        (0, 0.3, 1, -1.3, 2, 1),
        (0, 2, 1e-3, 0.1, 0.2, 0),
        (0, -1, 1, -0.6, 0, 1),
        (0, 1e3, 1, 1, 1e6, 1e6),
    ]:
        law = scalar_law(np.array(theta, float))
        assert_close(law.log_cdf(law.icdf(q)) - np.log(q), 0, 1e-10)


def test_student_t_and_normal():
    for dof, general in itertools.product((0.8, 2.0, 30.0), (False, True)):
        mixing = tm.GIG(-dof / 2, 0.0, dof) if general else tm.InverseGamma(dof / 2, dof / 2)
        x = tm.GH(0.0, 0.0, 1.0, mixing).icdf(SMALL[:-1])
        with mpmath.workdps(30):
            exact = [
                mpmath.betainc(dof / 2, 0.5, 0, dof / (dof + mpmath.mpf(v) ** 2), True) / 2
                for v in x.tolist()
            ]
        assert_close(np.array(exact, float), SMALL[:-1], 1e-11, floor=0)
    assert_close(tm.GH.normal(1, 4).isf(SMALL), stats.norm(1, 2).isf(SMALL), 1e-13)
    assert_close(tm.GH.normal(1, 4).log_sf(41.0), stats.norm.logsf(20), 1e-11)
    assert tm.GH.student_t(0.0, 1.0, 0.2).isf(SMALL[:-1])[0] == np.inf


@pytest.mark.parametrize("shape", [0.01, 0.5, 3.0, 400.0])
@pytest.mark.parametrize("general", [False, True])
def test_gamma_tails(shape, general):
    law, mirrored = tm.Gamma(shape, 2.0), tm.InverseGamma(shape, 2.0)
    if general:
        law, mirrored = (tm.GIG(x.p, x.a, x.b) for x in (law, mirrored))
    upper, lower = law.isf(SMALL), np.asarray(law.icdf(SMALL))
    assert_close(special.gammaincc(shape, 2 * upper), SMALL, 1e-10, floor=0)
    assert_close(special.gammainc(shape, 2 * lower)[lower > 0], SMALL[lower > 0], 1e-10, floor=0)
    assert_close(mirrored.cdf(1 / upper), SMALL, 1e-10, floor=0)


@pytest.mark.parametrize(
    "gig", [(0.0, 1e-8, 1e-8), (-0.5, 3.0, 1e-5), (0.1, 1e-30, 1.0), (2.0, 50.0, 9.0)], ids=str
)
def test_gig_tails_against_quadrature(gig):
    p, a, b = gig
    q = np.array([1e-60, 1e-3, 0.3, 0.9])
    with mpmath.workdps(25):
        norm = 2 * (mpmath.mpf(b) / a) ** (p / 2) * mpmath.besselk(p, mpmath.sqrt(a * b))
        for level, y in zip(q, tm.GIG(*gig).isf(q).tolist(), strict=True):
            cuts = np.linspace(np.log(y), np.log(y + 200 / a), 30)
            exact = mpmath.quad(
                lambda t, level=level: (
                    mpmath.exp(p * t - (a * mpmath.exp(t) + b * mpmath.exp(-t)) / 2) / norm / level
                ),
                cuts,
            )
            assert_close(float(exact), 1, 1e-10)


def small_mixture_tail(shape, power, gamma, x):
    """P(gamma Y + sqrt(Y) Z > x) for Y^power ~ Gamma(shape, shape), if that is of order shape."""

    def integrand(u):
        score = gamma * np.exp(power * u / 2) - x * np.exp(-power * u / 2)
        return np.exp(shape * (u - np.exp(u))) * special.ndtr(score)

    cuts = np.linspace(-60, np.log(200 / shape), 20)
    return sum(map(quad, [integrand] * 19, cuts, cuts[1:])) * shape**shape / special.gamma(shape)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_tails_of_tiny_shapes(dtype, tolerance):
    """Nearly all of the mass is then on one side of the peak, as in a short step of a process."""
    x = np.array([1e-9, 1e-3, 0.2, 5])
    for k in 0.06, 0.04, 1e-3, 1e-6:
        with jax.enable_x64(dtype == np.float64):
            vg, skew_t = tm.GH.variance_gamma(0, 0.3, 1, k), tm.GH.skew_t(0, 0.3, 1, 2 * k)
            at, symmetric = dtype(x), tm.GH.variance_gamma(0, 0, 1, k)
            found = vg.sf(at), vg.cdf(-at), skew_t.cdf(at), tm.GIG(k, 2 * k, 0).sf(at)
            half, tabulated = symmetric.cdf(0 * at), vg.sf(np.tile(at, 100))[:4]
        exact = [
            [small_mixture_tail(k, power, gamma, sign * one) for one in x]
            for power, gamma, sign in ((1, 0.3, 1), (1, -0.3, 1), (-1, -0.3, -1))
        ]
        assert_close(found, [*exact, special.gammaincc(k, k * x)], tolerance, floor=0)
        assert_close(tabulated, exact[0], tolerance, floor=0)
        assert_close(half, 0.5, tolerance)


def test_gradients_at_a_tiny_shape():
    log_sf, gradient = compiled_with_slopes(
        lambda theta: tm.GH.variance_gamma(0.0, theta[0], 1.0, jnp.exp(theta[1])).log_sf(theta[2])
    )
    for theta in np.array([(0.3, -9.0, 0.1), (0.3, -4.0, -0.1), (-0.3, -4.0, -0.1)]):
        assert_close(gradient(theta), central_differences(log_sf, theta, 1e-6), 1e-7)


@pytest.mark.parametrize("law", [tm.GH.nig(0, 1, 1, 1), tm.InverseGaussian(1, 1)], ids=repr)
def test_ends(law):
    bottom, nan = (-np.inf if isinstance(law, tm.GH) else 0), np.nan
    assert_close(law.cdf([bottom, -np.inf, np.inf, nan]), [0, 0, 1, nan], 0)
    assert_close(law.sf([bottom, -np.inf, np.inf, nan]), [1, 1, 0, nan], 0)
    assert_close(law.icdf([0, 1, -0.1, 1.1, nan]), [bottom, np.inf, nan, nan, nan], 0)
    assert_close(law.isf([0, 1, -0.1, 1.1, nan]), [np.inf, bottom, nan, nan, nan], 0)
    assert_close(law.cdf([-1e308, -1e150, 1e150, 1e308]), [0, 0, 1, 1], 0)


@pytest.mark.parametrize("method", ["log_cdf", "isf", "expected_shortfall"])
def test_gradients_in_every_argument(method):
    """The last entry of theta is the argument. Rows include gamma = 0, x = mu and both edges."""
    value, gradient = compiled_with_slopes(
        lambda theta: getattr(scalar_law(theta), method)(theta[6])
    )
    for theta in np.array([
        (0.1, 0.4, 1.3, -0.8, 1.1, 2.0, 0.02),
        (0.2, 0.0, 1.3, -2.5, 0.0, 5.0, 0.2),
        (-3.0, 1.4, 0.3, 2.5, 1.1, 0.0, 0.45 if method == "expected_shortfall" else 0.7),
        (0.3, -0.2, 1.3, 0.0, 1.1, 2.0, 0.3),
    ]):  # fmt: skip
        free = [*[True] * 4, theta[4] > 0, theta[5] > 0, True]
        slopes = gradient(theta)
        assert np.isfinite(slopes).all()
        assert_close(slopes[np.array(free)], central_differences(value, theta, 1e-6)[free], 1e-7)


def test_gradients_of_many_points_agree_with_those_of_each():
    slopes = jax.jit(jax.jacfwd(lambda theta, x: scalar_law(theta).log_sf(x + theta[6])))
    x = np.sinh(np.linspace(-5, 5, 500))
    for theta in np.array([
        (0.1, 0.4, 1.3, -0.8, 1.1, 2.0, 0),
        (0.0, 1.4, 0.3, 1.6, 1.1, 0.0, 0),
        (0.2, -0.3, 1.3, -2.5, 0.0, 5.0, 0),
        (0.3, -0.2, 1.3, 1.0, 300, 200, 0),
    ]):  # fmt: skip
        assert_close(slopes(theta, x)[::10], slopes(theta, x[::10]), 1e-9)


@pytest.mark.usefixtures("full_compilation")
def test_float32():
    q = np.geomspace(1e-20, 0.5, 10).astype(np.float32)
    thetas = [
        (0, 0.3, 1, -1.3, 2, 1),
        (0, 0, 1, -1, 0, 2),
        (0, 1, 1, -2, 0, 4),
        (0, -0.5, 1, 0.6, 1, 0),
        (0, 0, 1, 1, 1e4, 1e4),
        (0, 0.1, 1, 0, 1e-4, 1e-4),
    ]
    theta = np.float32(thetas).T[..., None]
    exact = scalar_law(np.float64(theta))
    for tail, inverse in ("cdf", "icdf"), ("sf", "isf"):
        with jax.enable_x64(False):
            x = getattr(scalar_law(theta), inverse)(q)
            few = getattr(scalar_law(theta), tail)(x)
            many = getattr(scalar_law(theta), tail)(np.tile(x, 50))
        truth = getattr(exact, tail)(np.float64(x))
        assert x.dtype == few.dtype == np.float32
        assert_close(np.array([q + 0 * few, few, many[:, :10]]), truth, 1e-4, floor=0)


@pytest.mark.parametrize(
    "theta",
    [(1, 0.6, 2, -1.3, 2, 1), (1, -2, 1, 2.5, 1, 0), (1, 3, 1, -0.4, 0, 1), (0, 30, 1, 1, 2, 2)],
    ids=str,
)
def test_mode(theta):
    mode = float(scalar_law(np.array(theta, float)).mode())
    best = optimize.minimize_scalar(
        lambda x: -gh_log_density(x, *theta)[0], (mode - 0.1, mode + 0.2), tol=1e-12
    )
    assert_close(mode, best.x, 1e-6)


def test_modes_in_closed_form():
    assert_close(tm.GH.variance_gamma(2.0, [0.5, 0.5, 0.0], 1.0, [0.4, 1.0, 3.0]).mode(), 2, 0)
    assert_close(tm.Gamma([0.5, 1, 3], 2).mode(), [0, 0, 1], 1e-15)
    assert_close(tm.InverseGamma(3, 2).mode(), 0.5, 1e-15)


def test_moment_generating_function():
    t = np.array([-3, -1.5, 0, 0.3, 0.9, 1.1])
    with np.errstate(invalid="ignore"):
        exact = np.exp(0.2 * t + 2 - np.sqrt(4 - 2 * 2 * (0.5 * t + t * t / 2)))
    assert_close(tm.GH.nig(0.2, 0.5, 1, 2).mgf(t), np.where(np.isnan(exact), np.inf, exact), 1e-13)
    assert_close(tm.GH.student_t(0, 1, 9).mgf([0, 1e-3]), [1, np.inf], 1e-15)
    assert_close(tm.Gamma(3, 2).mgf([-1, 1, 2]), [8 / 27, 8, np.inf], 1e-14)
    mu, _, sigma = normal_part(3)
    assert_close(
        tm.MultivariateGH.normal(mu, sigma).log_mgf(t[:3]), t[:3] @ (mu + sigma @ t[:3] / 2), 1e-14
    )


@pytest.mark.parametrize(
    "gig",
    [
        (-0.5, 1, 1),
        (0.3, 1e-4, 1e-3),
        (-0.4, 0, 1),
        (-3, 0, 6),
        (-9, 0, 3),
        (0.2, 1, 0),
        (40, 3, 9),
        (2, 1e5, 1e5),
    ],
    ids=str,
)
def test_characteristic_function(gig):
    p, a, b = gig
    t = np.array([-40, -2, -1e-3, 0, 1e-6, 0.3, 5])

    def integral(a):
        if a == 0 or b == 0:
            return mpmath.gamma(abs(p)) * (2 / mpmath.mpc(a) if b == 0 else mpmath.mpf(b) / 2) ** p
        return (
            2 * (b / mpmath.mpc(a)) ** (p / 2) * mpmath.besselk(p, mpmath.sqrt(a * mpmath.mpf(b)))
        )

    def exact(exponents):
        with mpmath.workdps(30):
            return np.array(
                [complex(integral(a - 2 * mpmath.mpc(w)) / integral(a)) for w in exponents]
            )

    mixing = tm.GIG(*map(float, gig))
    assert_close(mixing.characteristic_function(t), exact(1j * t), 1e-10)
    expected = np.exp(0.2j * t) * exact(0.7j * t - t * t)
    assert_close(tm.GH(0.2, 0.7, 2.0, mixing).characteristic_function(t), expected, 1e-10)


@pytest.mark.parametrize(
    "theta",
    [
        (0.1, -0.4, 1.3, -0.8, 1.1, 2.0),
        (0.1, 0.5, 1, 0.4, 1, 0),
        (0, -0.3, 1, -2, 0, 4),
        (0, 0.5, 1, -0.4, 0, 1),
        (0, 0.5, 1, -1, 0, 1),
    ],
    ids=str,
)
def test_expected_shortfall_against_quadrature(theta):
    mu, gamma, dispersion, *gig = theta
    mixing = scipy_mixing(*gig)
    law, tails = scalar_law(np.array(theta, float)), np.array([1e-4, 0.05, 0.5])
    for tail, at_risk, shortfall in zip(
        tails, law.value_at_risk(tails), law.expected_shortfall(tails), strict=True
    ):

        def excess(t, x=-float(at_risk)):
            """E[max(x - X, 0) | Y], times the density of log Y."""
            y = np.exp(t)
            scale = np.sqrt(dispersion * y)
            h = (x - mu - gamma * y) / scale
            normal = h * special.ndtr(h) + np.exp(-h * h / 2) / np.sqrt(2 * np.pi)
            return scale * normal * mixing.pdf(y) * y

        total = quad(excess, -80, 0) + quad(excess, 0, 8) + quad(excess, 8, 60)
        assert_close(shortfall, at_risk + total / tail, 1e-9)


def test_expected_shortfall_in_closed_form():
    dof = np.array([1.01, 1.5, 2.0, 5.0])
    x = stats.t.isf(0.05, dof)
    expected = (dof + x * x) / (dof - 1) * stats.t.pdf(x, dof) / 0.05
    assert_close(tm.GH.student_t(0, 1, dof).expected_shortfall(), expected, 1e-10)
    infinite = tm.GH.skew_t(0, [0, 0, -1, -1], 1, [0.5, 1, 1.5, 2]).expected_shortfall()
    assert (infinite == np.inf).all()
    normal = tm.GH.normal(1, 4)
    assert_close(
        jax.jit(normal.expected_shortfall)(np.array([0, 0.05, 0.5, 1, 2])),
        [np.inf, 2 * 2.0627128075074257 - 1, 4 * stats.norm.pdf(0) - 1, np.nan, np.nan],
        1e-13,
    )
    assert_close(normal.value_at_risk(), 2 * 1.6448536269514722 - 1, 1e-14)


def test_mixing_quantile_is_twice_differentiable():
    def quantile(shape):
        return tm.Gamma(shape, 1.0).icdf(jnp.array(0.3))

    exact = np.diff(stats.gamma.ppf(0.3, [1.999, 2, 2.001]), 2) / 1e-6
    assert_close(jax.jit(jax.grad(jax.grad(quantile)))(2.0), exact[0], 1e-6)
