"""The GPU table: large inputs in both types, beside JAX peers and a plain pass over the memory.

On a CPU it runs at a hundredth of the size, which shows only that it works.
"""

import importlib
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from arch.data import nasdaq, sp500
from timing import best, duration, header, jitted, once, ratio, rng, row, seconds_a_pass

import tailmix as tm

N = 10**5 if jax.default_backend() == "cpu" else 10**7


def installed(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


normix, pyro = installed("normix"), installed("numpyro.distributions")
tfp = installed("tensorflow_probability.substrates.jax")


def plain_pass(*arrays):
    return jitted(lambda *arrays: sum(arrays) + 1, *arrays)


def compare(name, function, arguments, plain, **peers):
    """A peer is a function of the same arguments, or None if it is not installed."""
    function, arguments = jax.jit(function), jax.device_put(arguments)
    first, ours = once(function, *arguments), best(function, *arguments)
    times = {peer: jitted(theirs, *arguments) for peer, theirs in peers.items() if theirs}
    listed = ", ".join(f"{ratio(seconds / ours)} {peer}" for peer, seconds in times.items())
    row(name, jnp.result_type(float), duration(first), duration(ours), ratio(ours / plain), listed)


def slopes(function):
    return function and jax.grad(lambda *arguments: function(*arguments).sum(), (0, 1))


def kernel():
    v, z = rng.uniform(-20, 20, N), 10 ** rng.uniform(-2, 2, N)
    peers = {"TFP": tfp and tfp.math.log_bessel_kve, "normix": normix and normix.log_kv}
    compare("`log_kv`, an order per point", tm.log_kv, (v, z), plain_pass(v, z), **peers)
    compare("`log_kv`, one order", tm.log_kv, (v[0], z), plain_pass(z), **peers)
    theirs = slopes(peers["normix"])  # TFP has no derivative in the order
    compare("`log_kv`, both gradients", slopes(tm.log_kv), (v, z), plain_pass(v, z), normix=theirs)


def densities():
    x = rng.standard_t(5, N)
    compare(
        "NIG `log_prob`",
        lambda shape, x: tm.GH.nig(0.0, 0.0, 1.0, shape**2).log_prob(x),
        (1.2, x),
        plain_pass(x),
        TFP=tfp
        and (lambda s, x: tfp.distributions.NormalInverseGaussian(0 * s, s, s, 0 * s).log_prob(x)),
    )
    compare(
        "t `log_prob`",
        lambda dof, x: tm.GH.student_t(0.0, 1.0, dof).log_prob(x),
        (4.0, x),
        plain_pass(x),
        NumPyro=pyro and (lambda dof, x: pyro.StudentT(dof).log_prob(x)),
        TFP=tfp and (lambda dof, x: tfp.distributions.StudentT(dof, 0 * dof, 1).log_prob(x)),
    )


def fits():
    kind = jnp.result_type(float)
    x = jnp.asarray(rng.normal(size=(N, 10)) * rng.wald(1, 1, (N, 1)) ** 0.5)
    first, ours = once(tm.fit, x), seconds_a_pass(x)
    row(
        "an EM pass, 10 columns",
        kind,
        duration(first),
        duration(ours),
        ratio(ours / jitted(jnp.sum, x)),
        "",
    )
    returns = np.diff(np.log([data.load()["Adj Close"] for data in (sp500, nasdaq)])).T
    starts = np.linspace(0, len(returns) - 500, max(N // 10**4, 20)).astype(int)
    windows = jnp.asarray(returns[starts[:, None] + np.arange(500)])
    rolling = jax.jit(jax.vmap(tm.fit))
    name = f"{len(starts):,} rolling fits of 500 x 2 real returns"
    row(name, kind, duration(once(rolling, windows)), duration(best(rolling, windows)), "", "")
    row(
        "`fit` of 5,030 x 2 real returns",
        kind,
        duration(once(tm.fit, returns)),
        duration(best(tm.fit, returns)),
        "",
        "",
    )


def main():
    warnings.simplefilter("ignore")
    columns = "operation", "type", "first call", "warm", "over a plain pass", "speed-up"
    header(f"Accelerator, n = {N:.0e}", *columns)
    for double in False, True:
        with jax.enable_x64(double):
            for part in kernel, densities, fits:
                part()
