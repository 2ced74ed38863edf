"""Spreading rows over all devices, when their number need not divide evenly."""

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tailmix.fitting.data.reading import padded, read_arrays
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.tracing import require_concrete


def shard_rows(x: Numbers, weights: Numbers = None) -> tuple[Array, Array]:
    """Split rows over every device, or over those of the mesh in `jax.set_mesh`.

    After `jax.distributed.initialize`, every process calls this with its own rows.

    Args:
        x: Shape (n,) or (n, d).
        weights: One for each row.

    Returns:
        (x, weights) for `fit`, padded with rows of no weight to divide evenly.
    """
    require_concrete("shard_rows", "it moves data from the host. Call it beforehand", x, weights)
    x, weights = map(np.asarray, read_arrays(x, weights))
    mesh = jax.sharding.get_mesh()
    mesh = Mesh(np.array(jax.devices()), "rows") if mesh.empty else mesh
    most, devices = len(x), len(mesh.local_devices)
    if jax.process_count() > 1:
        from jax.experimental.multihost_utils import process_allgather

        most = int(np.max(process_allgather(np.array(most))))
    local = padded(x, weights, -(-most // devices) * devices)
    sharding = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    x, weights = (jax.make_array_from_process_local_data(sharding, array) for array in local)
    return x, weights
