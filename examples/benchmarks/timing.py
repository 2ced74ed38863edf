"""What the benchmarks share."""

import platform
import time
import warnings

import jax
import numpy as np

import tailmix as tm

SEED = np.random.SeedSequence().entropy % 2**32
rng = np.random.default_rng(SEED)


def once(function, *arguments):
    start = time.perf_counter()
    jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start


def best(function, *arguments, budget=0.3):
    """The least of several calls. The first may compile, so it counts only if no other is made."""
    times = [once(function, *arguments) for _ in range(2)][1:]
    while len(times) < 200 and sum(times) < budget:
        times.append(once(function, *arguments))
    return min(times)


def jitted(function, *arguments, **options):
    return best(jax.jit(function), *jax.device_put(arguments), **options)


def seconds_a_pass(x, fit=tm.fit, steps=(2, 8)):
    """The slope between two step budgets, which leaves out the first look at the data."""
    with warnings.catch_warnings(action="ignore"):
        short, long = (
            best(lambda k=k: fit(x, tolerance=1e-30, max_steps=k), budget=1) for k in steps
        )
    return (long - short) / (steps[1] - steps[0])


def duration(seconds):
    for unit, size in ("s", 1), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9):
        if seconds >= size or unit == "ns":
            return f"{float(f'{seconds / size:.3g}'):g} {unit}"


def ratio(value):
    return f"{float(f'{value:.2g}'):g}x"


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(title, *columns):
    device = jax.devices()[0].device_kind
    print(f"\n{title}: {device}, {platform.machine()}, JAX {jax.__version__}, seed {SEED}\n")
    row(*columns)
    row(*["---"] * len(columns))
