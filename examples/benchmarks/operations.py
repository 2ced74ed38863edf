"""Each operation through each interface, beside the fastest peer that does the same job.

A cell is our time, and in brackets how many times faster that is than the peer.

- Eager calls face jitted peers, except that at n = 1 they face SciPy if it does the job.
- "vmap over laws" gives each point its own parameters. For `sample`, "vmap over data" is over keys.
- "First call" is an eager one, with compilation.
- For an operation without data, n counts laws.
- A call that would take over 0.2 s is timed on fewer rows and scaled to n, for peers too. That
  overstates the time of what has a fixed cost, such as the GH `icdf` and fits at 1e6.
- `sf`, `log_cdf`, `log_sf`, `isf`, `value_at_risk`, `prob`, `mgf` and `log_kve` run the same code
  as a row here. Conversions, saved files and plots are not timed.
"""

import functools
import math
import re
import warnings

import jax
import numpy as np
from cases import cases
from timing import best, duration, header, once, ratio, row

INTERFACES = "eager", "jit", "vmap over data", "vmap over laws", "grad"
SECONDS_A_CALL = 0.2  # an operation that would take longer is timed on fewer rows, and scaled


def gradient(function):
    def total(*arguments):
        leaves = jax.tree.leaves(function(*arguments))
        return sum(leaf.real.sum() for leaf in leaves if leaf.dtype.kind in "fc")

    return jax.grad(total)


TRANSFORMS = {
    "jit": lambda function: function,
    "vmap over data": lambda function: jax.vmap(function, (None, 0)),
    "vmap over laws": jax.vmap,
    "grad": gradient,
}


class Bench:
    """The timings of one case in one floating type."""

    def __init__(self, case, dtype):
        self.case, self.dtype = case, dtype
        self.arguments, self.times = map(functools.cache, (self.arguments, self.times))

    def arguments(self, interface, n):
        case = self.case
        theta = case.parameters
        if case.data is None or interface == "vmap over laws":
            theta = tuple(np.repeat(np.asarray(value)[None], n, axis=0) for value in theta)
        x = case.data(n, "vmap" in interface) if case.data else None
        return jax.tree.map(self.cast, (theta, x))

    def cast(self, x):
        return x if isinstance(x, jax.Array) else np.asarray(x, self.dtype)

    def times(self, who, interface, n):
        """(warm, first) seconds on exactly n rows."""
        case, arguments = self.case, self.arguments(interface, n)
        if who == "SciPy":
            function = case.peers[who]
        elif interface == "eager":
            function, arguments = case.call, (case.law(*arguments[0]), jax.device_put(arguments[1]))
        else:
            function = case.peers.get(who, lambda theta, x: case.call(case.law(*theta), x))
            if who in case.peers and case.data is None and interface != "vmap over laws":
                function = jax.vmap(function)  # normix takes one law at a time
            function = jax.jit(TRANSFORMS[interface](function))
            arguments = jax.device_put(arguments)
        first = once(function, *arguments)
        return best(function, *arguments, budget=0.05), first

    def scaled(self, who, interface, n):
        most = self.case.most_laws if interface == "vmap over laws" else self.case.most
        # Only SciPy can be tried on a few rows without compiling for them.
        size = min(n, 10 if who == "SciPy" else 1000)
        while size < min(n, most):
            allowed = size * SECONDS_A_CALL / self.times(who, interface, size)[0]
            larger = min(n, most, 10 ** int(math.log10(allowed)))
            if larger <= size:
                break
            size, most = larger, most if who == "SciPy" else larger
        warm, first = self.times(who, interface, size)
        return warm * n / size, first

    def peer(self, interface, n):
        """The fastest peer and its time. For one number at a time, eager calls face SciPy."""
        names = [name for name in self.case.peers if (name, interface) not in self.case.unfair]
        if interface == "grad":
            names = [name for name in names if name != "SciPy"]
        elif (interface, n) == ("eager", 1) and "SciPy" in names:
            names = ["SciPy"]
        same_job = interface if interface in ("vmap over laws", "grad") else "jit"
        times = {name: self.scaled(name, same_job, n)[0] for name in names}
        return min(times.items(), key=lambda item: item[1], default=None)

    def cell(self, interface, n):
        absent = n == 1 and "vmap" in interface or interface not in self.case.interfaces
        if absent or self.case.data is None and interface == "vmap over data":
            return ""
        seconds, peer = self.scaled("tailmix", interface, n)[0], self.peer(interface, n)
        return duration(seconds) + (f" ({ratio(peer[1] / seconds)} {peer[0]})" if peer else "")


def main(pattern):
    warnings.simplefilter("ignore")
    header("Operations", "operation", "n", "type", *INTERFACES, "first call")
    for case in cases():
        for dtype in "float64", "float32":
            bench = Bench(case, dtype)
            for n in case.sizes:
                label = case.name, f"{n:.0e}".replace("e+0", "e") if n > 1 else "1", dtype
                if re.search(pattern, " ".join(label)):
                    with jax.enable_x64(dtype == "float64"):
                        cells = [bench.cell(interface, n) for interface in INTERFACES]
                        row(*label, *cells, duration(bench.scaled("tailmix", "eager", n)[1]))
            jax.clear_caches()
