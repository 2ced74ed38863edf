"""Spreading rows over all devices, when their number need not divide evenly."""

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tailmix.fitting.data.covariates import covariate_matrix
from tailmix.fitting.data.reading import check_length, padded, read_arrays
from tailmix.fitting.data.rows import Rows
from tailmix.inputs.frames import check_row_order, check_same_rows
from tailmix.inputs.names import UNNAMED
from tailmix.inputs.numbers import Numbers
from tailmix.numerics.backend.tracing import require_concrete


def shard_rows(
    x: Numbers, weights: Numbers = None, covariates: Numbers = None
) -> tuple[Array, ...]:
    """Split rows over every device, or over those of the mesh in `jax.set_mesh`.

    After `jax.distributed.initialize`, every process calls this with its own rows.

    Args:
        x: Shape (n,) or (n, d).
        weights: One for each row.
        covariates: Shape (n,) or (n, k), for a regression.

    Returns:
        (x, weights) for `fit`, and then any covariates. They are padded with rows of no weight to
        divide evenly.
    """
    reason = "it moves data from the host. Call it beforehand"
    require_concrete("shard_rows", reason, x, weights, covariates)
    check_row_order(x, weights)
    if covariates is not None:
        check_same_rows(x, covariates, "covariates")
        covariates = np.asarray(covariate_matrix(covariates, UNNAMED)[0])
    x, weights = read_arrays(x, weights)
    check_length(covariates, len(x))
    rows = Rows(*jax.device_get((x, weights)), covariates=covariates)
    mesh = jax.sharding.get_mesh()
    mesh = Mesh(np.array(jax.devices()), "rows") if mesh.empty else mesh
    most, devices = len(x), len(mesh.local_devices)
    if jax.process_count() > 1:
        from jax.experimental.multihost_utils import process_allgather

        most = int(np.max(process_allgather(np.array(most))))
    local = jax.tree.leaves(padded(rows, -(-most // devices) * devices))
    sharding = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    return tuple(jax.make_array_from_process_local_data(sharding, array) for array in local)
