"""Run by test_sharding.py in fresh processes, because JAX fixes its devices at start-up."""

import json
import re
import sys
from pathlib import Path

import jax
import numpy as np

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_disable_most_optimizations", True)
jax.config.update("jax_traceback_in_locations_limit", 0)
path, processes, index, port = sys.argv[1], *map(int, sys.argv[2:])
jax.config.update("jax_num_cpu_devices", 4 // processes)
if processes > 1:
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(address, processes, index, coordinator_bind_address=address)

import tailmix as tm  # noqa: E402

rows = np.load(path)
x, weights = tm.shard_rows(np.split(rows, [301])[index] if processes > 1 else rows)
fit = tm.fit(x, "nig", weights=weights)
report = {"log_likelihood": float(fit.log_likelihood), "mu": fit.dist.mu.tolist()}
if processes == 1:
    mesh = jax.make_mesh((4,), ("rows",))
    explicit = jax.device_put((x, weights), jax.NamedSharding(mesh, jax.P("rows")))
    y, counts, z = jax.device_put(
        tm.shard_rows(rows[:500, 0], covariates=rows[:500, 1:]), explicit[1].sharding
    )
    report["slopes"] = tm.fit(y, "t", weights=counts, covariates=z).coefficients.tolist()
    law = jax.device_get(fit.dist)
    mapped = jax.shard_map(law.log_prob, mesh=mesh, in_specs=jax.P("rows"), out_specs=jax.P("rows"))
    densities = [law.log_prob(explicit[0]), jax.jit(mapped)(explicit[0])]
    with jax.set_mesh(mesh):
        densities.append(jax.vmap(law.log_prob)(tm.shard_rows(rows)[0]))
    report["densities"] = [float(np.asarray(values) @ np.asarray(weights)) for values in densities]
    traced = jax.jit(lambda x, weights: tm.fit(x, "nig", weights=weights).log_likelihood)
    program = traced.lower(x, weights).compile()
    report["traced"] = float(program(x, weights))
    pattern = r"= ([^=]*) (all-\w+|collective-permute|reduce-scatter)[-\w]*\("
    report["collectives"] = re.findall(pattern, program.as_text())
# Not to standard output, where the collectives library also writes.
Path(f"{path}.{index}.json").write_text(json.dumps(report))
