"""How a fit scales with rows, columns and chunks, in float64."""

import subprocess
import sys
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import normix
import numpy as np
from timing import best, duration, header, jitted, ratio, rng, row, seconds_a_pass

import tailmix as tm


def rows(n, d):
    y = rng.wald(1, 1, (n, 1))
    return jnp.asarray(0.1 * y + np.sqrt(y) * (rng.normal(size=(n, d)) + rng.normal(size=(n, 1))))


def passes():
    for n in 10**4, 10**5, 10**6, 10**7:
        row(f"an EM pass at {n:.0e} x 10", f"{duration(seconds_a_pass(rows(n, 10)) / n)} a row")
    x, matrix = rows(10**5, 100), jnp.eye(100)
    products = jitted(jnp.matmul, x, matrix) + jitted(lambda x: x.T @ x, x)
    ours = seconds_a_pass(x)
    row(
        "an EM pass at 1e5 x 100",
        f"{duration(ours)}, {ratio(ours / products)} its two matrix products",
    )
    copy = jitted(lambda x: x.sum(), x)
    row("reading that data once", f"{duration(copy)}, {x.nbytes / copy / 1e9:.0f} GB/s")


def output_of(program):
    command = [sys.executable, "-c", program]
    return subprocess.check_output(command, cwd=Path(__file__).parent, text=True)


def memory():
    """The rise in a fresh process's peak memory, past that of a small fit. The data counts too."""
    program = (
        "import jax, numpy; jax.config.update('jax_enable_x64', True); import tailmix\n"
        "status = lambda: open('/proc/self/status').read()\n"
        "peak = lambda: 1024 * int(status().split('VmHWM:')[1].split()[0])\n"
        "tailmix.fit(numpy.random.default_rng(0).standard_t(4, 100)); before = peak()\n"
        "rng = numpy.random.default_rng(0); x = rng.normal(size=(10**7, 10))\n"
        "x *= rng.wald(1, 1, (10**7, 1)) ** 0.5; tailmix.fit(x, 'nig')\n"
        "print((peak() - before) / x.nbytes)"
    )
    peak = float(output_of(program))
    row("peak host memory in a fit of 1e7 x 10, data included", f"{ratio(peak)} the data")


def factors():
    for n, d, k, with_peer in (1000, 2000, 10, False), (1000, 200, 5, True):
        dispersion = tm.LowRank(rng.normal(size=(d, k)), rng.uniform(0.5, 2, d))
        law = tm.MultivariateGH.nig(np.zeros(d), rng.normal(size=d) / 10, dispersion, 1.5)
        x = law.sample(jax.random.key(0), n)
        ours = best(lambda x=x, k=k: tm.fit(x, "nig", factors=k))
        result = f"{duration(ours)}"
        if with_peer:
            start = normix.FactorNormalInverseGaussian.default_init(x, r=k)
            theirs = best(lambda x=x, start=start: start.fit(x).model)
            short = (
                tm.fit(x, "nig", factors=k).log_likelihood
                - jax.vmap(start.fit(x).model.log_prob)(x).sum()
            )
            result += f", {ratio(theirs / ours)} normix, which stops {short:.2g} nats lower"
        row(f"NIG fit with {k} factors, {n} x {d}", result)


def streams():
    x = np.asarray(rows(10**6, 10))
    whole, chunked = best(tm.fit, x), best(lambda: tm.fit(tm.Chunks(x), progress=False))
    row("fit of 1e6 x 10 in chunks", f"{duration(chunked)}, against {duration(whole)} in memory")
    state = tm.online_init(tm.fit(x[:1000]))
    scan = jax.jit(
        lambda state, batches: jax.lax.scan(
            lambda s, x: (tm.online_step(s, x), None), state, batches
        )[0]
    )
    row(
        "online EM, batches of 1,000 x 10",
        f"{duration(best(scan, state, x.reshape(-1, 1000, 10)) / len(x))} a row",
    )
    square = rows(100, 100)
    with warnings.catch_warnings(action="ignore"):
        row(
            "t fit of 100 x 100 with shrinkage",
            duration(best(lambda: tm.fit(square, "t", shrinkage=100))),
        )


def devices():
    program = (
        "import jax; jax.config.update('jax_enable_x64', True)\n"
        "jax.config.update('jax_num_cpu_devices', 4)\n"
        "from scale import best, rows, tm; x, weights = tm.shard_rows(rows(10**6, 10))\n"
        "print(jax.device_count(), best(lambda: tm.fit(x, weights=weights)))"
    )
    count, seconds = output_of(program).split()
    row(f"fit of 1e6 x 10 on {count} devices (virtual ones, on a CPU)", duration(float(seconds)))


def long_float32_sums():
    x = rng.standard_t(5, 10**6).astype(np.float32)
    exact = tm.fit(np.float64(x), "t", tolerance=1e-9).dist
    with jax.enable_x64(False):
        law = tm.fit(np.tile(x, 100), "t").dist
    error = max(
        abs(np.float64(law.dispersion) / exact.dispersion - 1),
        abs(np.float64(law.mixing.p) / exact.mixing.p - 1),
    )
    row("t fit of 1e8 rows in float32", f"parameters within {error:.0e} of float64")


def main():
    header("Scale", "case", "result")
    for part in passes, memory, factors, streams, devices, long_float32_sums:
        part()
