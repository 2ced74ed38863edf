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
