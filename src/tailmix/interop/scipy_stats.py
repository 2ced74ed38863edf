"""To and from the frozen distributions of `scipy.stats`."""

import importlib
from typing import Any

import jax
import numpy as np

from tailmix.distributions.dispersion import structure
from tailmix.distributions.gh import GH
from tailmix.distributions.gig import GIG, Gamma, InverseGamma, InverseGaussian
from tailmix.distributions.gig_family import GIGFamily
from tailmix.distributions.law import Law
from tailmix.distributions.mixing import PointMass
from tailmix.distributions.multivariate import MultivariateGH
from tailmix.numerics.inputs import require_concrete
from tailmix.numerics.settings import in_default_settings


@in_default_settings
def from_scipy(frozen: Any) -> Law:
    """Convert genhyperbolic, norminvgauss, t, norm, geninvgauss, gamma, invgamma, invgauss,
    multivariate_t or multivariate_normal."""
    kind = type(frozen).__name__
    if kind == "multivariate_t_frozen":
        return MultivariateGH.student_t(frozen.loc, frozen.shape, frozen.df)
    if kind == "multivariate_normal_frozen":
        return MultivariateGH.normal(frozen.mean, frozen.cov)
    name = getattr(getattr(frozen, "dist", None), "name", kind)
    if name not in _STANDARD:
        raise ValueError(
            f"cannot convert {name}; the frozen laws of scipy.stats that are GH or GIG can be"
        )
    shapes = (frozen.dist.shapes or "").replace(",", " ").split()
    values = {
        "loc": 0.0,
        "scale": 1.0,
        **dict(zip([*shapes, "loc", "scale"], frozen.args, strict=False)),
    }
    values = {key: np.asarray(value, float) for key, value in {**values, **frozen.kwds}.items()}
    law = _STANDARD[name](*(values[shape] for shape in shapes))
    if np.any(values["scale"] <= 0) or not isinstance(law, GH) and np.any(values["loc"]):
        raise ValueError(f"{name} needs scale > 0 and, for a mixing law, loc = 0")
    return (
        law.affine(values["scale"], values["loc"])
        if isinstance(law, GH)
        else law._scaled(values["scale"])
    )


def _nig(a: Any, b: Any) -> GH:
    return GH(0.0, b, 1.0, InverseGaussian(((a - b) * (a + b)) ** -0.5, 1.0))


_STANDARD: dict[str, Any] = {
    "genhyperbolic": lambda p, a, b: GH(0.0, b, 1.0, GIG(p, (a - b) * (a + b), 1.0)),
    "norminvgauss": _nig,
    "t": lambda df: GH.normal(0.0, 1.0) if np.all(np.isinf(df)) else GH.student_t(0.0, 1.0, df),
    "norm": lambda: GH.normal(0.0, 1.0),
    "geninvgauss": lambda p, b: GIG(p, b, b),
    "gamma": lambda a: Gamma(a, 1.0),
    "invgamma": lambda a: InverseGamma(a, 1.0),
    "invgauss": lambda mu: InverseGaussian(mu, 1.0),
}


@in_default_settings
def to_scipy(law: Law) -> Any:
    """The most specific frozen distribution of `scipy.stats` that equals this law."""
    stats: Any = importlib.import_module("scipy.stats")  # SciPy is not imported until it is used

    if not isinstance(law, GIGFamily | GH | MultivariateGH):
        raise ValueError(f"SciPy has no counterpart of {type(law).__name__}")
    require_concrete("to_scipy", "SciPy needs values", law)
    mixing = law if isinstance(law, GIGFamily) else law.mixing
    p, a, b = (np.asarray(x, float) for x in mixing._gig())
    if isinstance(law, GIGFamily):
        if not b.any():
            return stats.gamma(p, scale=2 / a)
        if not a.any():
            return stats.invgamma(-p, scale=b / 2)
        if not (a * b).all():
            raise ValueError("SciPy cannot hold a batch with only some laws on a boundary")
        return stats.geninvgauss(p, np.sqrt(a * b), scale=np.sqrt(b / a))

    values = (
        law.mu,
        law.gamma,
        structure(law.dispersion).dense() if law.event_shape else law.dispersion,
    )
    mu, gamma, sigma = jax.tree.map(lambda x: np.asarray(x, float), values)
    if isinstance(mixing, PointMass):
        mean, covariance = np.asarray(law.mean(), float), np.asarray(law.covariance(), float)
        return (
            stats.multivariate_normal(mean, covariance)
            if law.event_shape
            else stats.norm(mean, covariance**0.5)
        )
    if not a.any() and not gamma.any():
        shape = sigma * b / (-2 * p)
        return (
            stats.multivariate_t(mu, shape, -2 * p)
            if law.event_shape
            else stats.t(-2 * p, mu, shape**0.5)
        )
    if law.event_shape or not (a * b).all():
        raise ValueError("SciPy has no variance gamma, skew-t, or multivariate GH law other than t")
    skew = gamma * np.sqrt(b / sigma)
    shapes = np.sqrt(a * b + skew**2), skew, mu, np.sqrt(b * sigma)
    return stats.norminvgauss(*shapes) if np.all(p == -0.5) else stats.genhyperbolic(p, *shapes)
