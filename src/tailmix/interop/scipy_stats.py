"""To and from the frozen distributions of `scipy.stats`. The arithmetic is NumPy's, in float64."""

import importlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from tailmix.distributions.base.law import Law, law_of
from tailmix.distributions.gh.dispersion import structure
from tailmix.distributions.gh.multivariate import MultivariateGH
from tailmix.distributions.gh.univariate import GH
from tailmix.distributions.mixing.base import PointMass
from tailmix.distributions.mixing.gig import GIG, GIGFamily
from tailmix.distributions.mixing.special_cases import Gamma, InverseGamma, InverseGaussian
from tailmix.fitting.engine.result import Fit
from tailmix.interop.conventions import steepness
from tailmix.numerics.backend.settings import in_default_settings
from tailmix.numerics.backend.tracing import require_concrete


@in_default_settings
def from_scipy(frozen: Any) -> Law:
    """The law that equals a frozen distribution of `scipy.stats`.

    Args:
        frozen: genhyperbolic, norminvgauss, t, cauchy, laplace, norm, multivariate_t or
            multivariate_normal; or, with loc = 0, geninvgauss, gamma, erlang, chi2, expon,
            invgamma, levy, invgauss or wald.

    Returns:
        A `GH`, a `MultivariateGH` or a mixing law, with the batch shape of the parameters.
    """
    kind = type(frozen).__name__
    if kind == "multivariate_t_frozen":
        return MultivariateGH.student_t(frozen.loc, frozen.shape, frozen.df)
    if kind == "multivariate_normal_frozen":
        return MultivariateGH.normal(frozen.mean, frozen.cov)
    name = getattr(getattr(frozen, "dist", None), "name", kind)
    if name not in _ON_THE_LINE | _POSITIVE:
        known = ", ".join(_ON_THE_LINE | _POSITIVE)
        raise ValueError(f"cannot convert {name}; pass one of these, frozen: {known}")

    shape_names = (frozen.dist.shapes or "").replace(",", " ").split()
    by_position = dict(zip([*shape_names, "loc", "scale"], frozen.args, strict=False))
    given = {"loc": 0.0, "scale": 1.0, **by_position, **frozen.kwds}
    loc, scale, *shapes = (np.asarray(given[key], float) for key in ("loc", "scale", *shape_names))
    if np.isnan(frozen.support()).any() or name in _POSITIVE and loc.any():
        raise ValueError(f"{name} needs valid shapes, scale > 0 and, for a mixing law, loc = 0")
    if name in _POSITIVE:
        return _POSITIVE[name](scale + loc, *shapes)
    return _ON_THE_LINE[name](loc, scale, *shapes)


def _student(loc: Any, scale: Any, df: Any) -> GH:
    if np.isinf(df).all():
        return GH.normal(loc + np.zeros_like(df), scale**2)
    return GH.student_t(loc, scale**2, df)


def _hyperbolic(loc: Any, scale: Any, p: Any, a: Any, b: Any) -> GH:
    return GH(loc, b * scale, scale**2, GIG(p, (a - b) * (a + b), 1.0))


def _nig(loc: Any, scale: Any, a: Any, b: Any) -> GH:
    shape = np.sqrt((a - b) * (a + b))
    return GH.nig(loc, b * scale / shape, scale**2 / shape, shape)


_ON_THE_LINE: dict[str, Callable[..., GH]] = {
    "genhyperbolic": _hyperbolic,
    "norminvgauss": _nig,
    "t": _student,
    "cauchy": lambda loc, scale: GH.student_t(loc, scale**2, 1.0),
    "laplace": lambda loc, scale: GH.variance_gamma(loc, None, 2 * scale**2, 1.0),
    "norm": lambda loc, scale: GH.normal(loc, scale**2),
}
_POSITIVE: dict[str, Callable[..., GIGFamily]] = {
    "geninvgauss": lambda scale, p, b: GIG(p, b / scale, b * scale),
    "gamma": lambda scale, a: Gamma(a, 1 / scale),
    "erlang": lambda scale, a: Gamma(a, 1 / scale),
    "chi2": lambda scale, df: Gamma(df / 2, 0.5 / scale),
    "expon": lambda scale: Gamma(1.0, 1 / scale),
    "invgamma": lambda scale, a: InverseGamma(a, scale),
    "levy": lambda scale: InverseGamma(0.5, scale / 2),
    "invgauss": lambda scale, mu: InverseGaussian(mu * scale, scale),
    "wald": lambda scale: InverseGaussian(scale, scale),
}


@in_default_settings
def to_scipy(law: Law | Fit) -> Any:
    """The most specific frozen distribution of `scipy.stats` that equals a law.

    Args:
        law: A mixing law, a scalar `GH` or one multivariate t or normal law; or a fit of one.

    Returns:
        The frozen distribution, with the law's batch shape. It is an error if SciPy has none.
    """
    stats: Any = importlib.import_module("scipy.stats")  # SciPy is not imported until it is used
    law = law_of(law)
    if not isinstance(law, GIGFamily | GH | MultivariateGH):
        raise ValueError(f"SciPy has no counterpart of {type(law).__name__}")
    require_concrete("to_scipy", "SciPy needs values", law)
    if law.event_shape and law.batch_shape:
        raise ValueError("SciPy cannot hold a batch of multivariate laws; convert each law[i]")
    law = law.broadcast_to(law.batch_shape)
    if any(np.isnan(leaf).any() for leaf in jax.tree.leaves(law)):
        raise ValueError("the law has parameters that are NaN")
    if isinstance(law, GIGFamily):
        return _positive_law(stats, *map(np.float64, law._gig()))

    dispersion = structure(law.dispersion).dense() if law.event_shape else law.dispersion
    values = *law.mixing._gig(), law.mu, law.gamma, dispersion
    p, a, b, mu, gamma, sigma = map(np.float64, values)
    if isinstance(law.mixing, PointMass):
        y = np.float64(law.mixing.value)
        if law.event_shape:
            return stats.multivariate_normal(mu + y * gamma, y * sigma)
        return stats.norm(mu + y * gamma, np.sqrt(y * sigma))
    if not a.any() and not gamma.any():
        if law.event_shape:
            return stats.multivariate_t(mu, sigma * b / (-2 * p), -2 * p)
        return stats.t(-2 * p, mu, np.sqrt(sigma * b / (-2 * p)))
    if law.event_shape or not (a * b).all():
        raise ValueError("SciPy has no variance gamma, skew-t, or multivariate GH law other than t")
    skew = gamma * np.sqrt(b / sigma)
    shapes = steepness(a * b, skew), skew, mu, np.sqrt(b * sigma)
    return stats.norminvgauss(*shapes) if np.all(p == -0.5) else stats.genhyperbolic(p, *shapes)


def _positive_law(stats: Any, p: Any, a: Any, b: Any) -> Any:
    if not b.any():
        return stats.gamma(p, scale=2 / a)
    if not a.any():
        return stats.invgamma(-p, scale=b / 2)
    if not (a * b).all():
        raise ValueError("SciPy cannot hold a batch with only some laws on a boundary")
    return stats.geninvgauss(p, np.sqrt(a * b), scale=np.sqrt(b / a))
