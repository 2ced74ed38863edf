"""Every kind of law, and how to call each of their methods. The contract tests run on all of it."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
from support import KEY, normal_part

import tailmix as tm

MU, GAMMA, SIGMA = normal_part(2)
ROOT, PAIR = np.linalg.cholesky(SIGMA), np.array([1.0, 1.5])
PAIRS = PAIR[:, None] * MU
SHARES = np.array([[0.3, 0.7], [0.5, 0.5]])


def vector(s, dispersion=SIGMA):
    return tm.MultivariateGH.nig(PAIRS, GAMMA, dispersion, s)


# Each builds a batch of two laws from a scalar s > 0, which enters a leaf that both laws share.
LAWS = {
    "gh": lambda s: tm.GH(PAIR, 0.2, 1.3, tm.GIG(-s, 0.7, 2.0)),
    "nig": lambda s: tm.GH.nig(0.1, PAIR, s, s),
    "variance gamma": lambda s: tm.GH.variance_gamma(s, 0.3, 1.0, 2 * PAIR),
    "skew-t": lambda s: tm.GH.skew_t(0.0, -0.2, PAIR, 9 * s),
    "t": lambda s: tm.GH.student_t(PAIR, 2.0, 5 * s),
    "hyperbolic": lambda s: tm.GH.hyperbolic(0.0, 0.1, 1.0, PAIR, s),
    "normal": lambda s: tm.GH.normal(PAIR, s),
    "vector": vector,
    "vector t": lambda s: tm.MultivariateGH.student_t(s * MU, SIGMA, 5 * PAIR),
    "cholesky": lambda s: vector(2.0, tm.Cholesky(s * ROOT)),
    "low rank": lambda s: vector(2.0, tm.LowRank(s * ROOT[:, :1], PAIRS**2)),
    "diagonal": lambda s: vector(2.0, tm.Diagonal(s * PAIR)),
    "gig": lambda s: tm.GIG(s, PAIR, 2.0),
    "gamma": lambda s: tm.Gamma(2 * PAIR, s),
    "inverse gamma": lambda s: tm.InverseGamma(5 * s, PAIR),
    "inverse Gaussian": lambda s: tm.InverseGaussian(PAIR, s),
    "fixed order": lambda s: tm.FixedOrderGIG(1.5, s, PAIR),
    "point mass": lambda s: tm.PointMass(s * PAIR),
    "joint": lambda s: vector(s).joint(),
    "scalar joint": lambda s: tm.GH.student_t(PAIR, s, 9.0).joint(),
    "normal-gamma": lambda s: tm.NormalGamma(PAIR, s, 6.0, s),
    "mixture": lambda s: tm.Mixture(SHARES, tm.GH.student_t(s * MU, 1.0, 9.0)),
    "copula": lambda s: tm.Copula(tm.MultivariateGH.normal(PAIRS, s * SIGMA)),
    "copula law": lambda s: LAWS["copula"](1.0).with_margins([tm.GH.normal(s, 1.0)] * 2),
}
DERIVED = {
    "projected": lambda s: vector(s)[0].project(PAIRS),
    "marginal": lambda s: vector(s).marginal(1),
    "conditional": lambda s: vector(s)[0].conditional(0, PAIR),
    "mapped": lambda s: tm.GH.nig(0.0, 0.1, 1.0, s).affine(PAIR, s),
    "rescaled": lambda s: tm.GH.nig(s, 0.1, 1.0, s).rescale_mixing(PAIR),
    "posterior": lambda s: tm.GH.nig(0.0, s, 1.0, 2.0).posterior(PAIR),
    "normal posterior": lambda s: tm.GH(0.0, 0.0, 1.0, tm.PointMass(s)).posterior(PAIR),
    "updated": lambda s: tm.NormalGamma(0.0, s, 6.0, 1.0).update(PAIRS),
    "predictive": lambda s: tm.NormalGamma(PAIR, 1.0, 6 * s, 1.0).predictive(),
    "converted": lambda s: tm.from_alpha_beta(s, 2.0, PAIR, 1.0, 0.0),
}

_NUMBERS = {"q": 0.3, "tail": 0.1, "order": 1.5, "low": 0.5, "high": 2.0, "factor": 2.0}
_NUMBERS |= {"upper": 0.5, "level": 0.1}
_OTHERS = {"scale": -2.0, "matrix": SIGMA, "indices": 0, "values": 0.5, "gauge": "det", "key": KEY}
_NOT_OF_EACH_LAW = {
    "broadcast_to",
    "with_minimal_natural",
    "log_base_measure",
    "to_jcss",
    "with_columns",
    "with_margins",
}


def event(law):
    if isinstance(law, tm.JointGH):
        return event(law.law), 1.5
    return np.full(law.event_shape, 0.7)


def calls(law):
    """{name: a function of the law} for every public method."""

    def call(name, parameters):
        known = _NUMBERS | _OTHERS | {"x": event(law), "t": np.full(law.event_shape, 0.1)}
        known |= {"weights": PAIR, "n": 3.0, "mean": 0.5, "variance": 2.0}
        if name == "posterior":
            known["x"] = event(getattr(law, "law", law))
        arguments = [known[p.name] for p in parameters if p.default is p.empty]
        arguments += [0.5] * (name == "conditional")
        return lambda law: getattr(law, name)(*arguments)

    methods = inspect.getmembers(type(law), inspect.isfunction)
    is_normal = isinstance(getattr(law, "mixing", None), tm.PointMass)
    left_out = _NOT_OF_EACH_LAW | ({"joint"} if is_normal else set())
    left_out |= {"marginal", "project"} if isinstance(law, tm.Mixture) else set()
    return {
        name: call(name, list(inspect.signature(method).parameters.values())[1:])
        for name, method in methods
        if not name.startswith("_") and name not in left_out
    }


def spread(result, batch_shape):
    """A method's result with any law in it broadcast, so that each leaf has the whole batch."""
    return result.broadcast_to(batch_shape) if hasattr(result, "broadcast_to") else result


def stacked(results):
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *results)
