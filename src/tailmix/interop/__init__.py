"""Other libraries' conventions, and saved files. Optional imports live here alone."""

from typing import Any

from tailmix.distributions.base.law import Law, law_of


def to_numpyro(law: Law) -> Any:
    """A law as a NumPyro distribution, for an observed or a latent site.

    Args:
        law: Any law, or a fit.

    Returns:
        A distribution with the law's batch shape, its support and reparameterised draws.
    """
    from tailmix.interop.numpyro_sites import site

    return site(law_of(law))


def to_arch(family: str, *, seed: Any = None) -> Any:
    """A family as the innovations of a volatility model in the `arch` package.

    Args:
        family: "gh", "nig", "vg", "skew_t", "t" or "hyperbolic".
        seed: A seed or a NumPy generator, for simulations.

    Returns:
        An `arch` distribution with mean 0 and variance 1, to assign to a model's `distribution`.
    """
    from tailmix.interop.arch_innovations import Innovations

    return Innovations(family, seed=seed)
