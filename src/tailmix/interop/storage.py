"""Saved laws and fits.

A file is a NumPy .npz archive. Its entry "manifest" is JSON that gives the format version and the
tree of objects, and each array is an entry of its own. Nothing is pickled.
"""

import json
import os
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tailmix.distributions.base.law import Law
from tailmix.distributions.base.record import Record, field_names
from tailmix.distributions.gh.dispersion import Cholesky, Diagonal, LowRank
from tailmix.distributions.gh.joint import JointGH
from tailmix.distributions.gh.multivariate import MultivariateGH
from tailmix.distributions.gh.univariate import GH
from tailmix.distributions.mixing.base import PointMass
from tailmix.distributions.mixing.gig import GIG
from tailmix.distributions.mixing.special_cases import (
    FixedOrderGIG,
    Gamma,
    InverseGamma,
    InverseGaussian,
)
from tailmix.distributions.normal_gamma.law import NormalGamma
from tailmix.fitting.models.gh.families import Family
from tailmix.fitting.models.gh.result import Fit
from tailmix.interop.migrations import upgraded
from tailmix.numerics.backend.tracing import require_concrete

FORMAT_VERSION = 2
_MIXING = GIG, FixedOrderGIG, Gamma, InverseGamma, InverseGaussian, PointMass
_OTHERS = GH, MultivariateGH, JointGH, NormalGamma, Cholesky, Diagonal, LowRank, Fit, Family
_TYPES: dict[str, Any] = {kind.__name__: kind for kind in _MIXING + _OTHERS}
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    TypeError,
    ValueError,
    NotImplementedError,
)


def _saved_names(kind: Any) -> tuple[str, ...]:
    return kind._fields if kind is Family else field_names(kind)


def save(path: str | os.PathLike[str], value: Law | Fit) -> None:
    """Write a law or a fit, bit for bit. An existing file is replaced only by a complete one."""
    if type(value) not in _TYPES.values() or not isinstance(value, Law | Fit):
        raise ValueError(
            f"can save only a law or a fit of this library, got {type(value).__name__}"
        )
    require_concrete("save", "it writes values to a file", value)
    arrays: dict[str, Any] = {}

    def describe(node: Any) -> Any:
        if type(node) in _TYPES.values():
            fields = {
                name.lstrip("_"): getattr(node, name)
                if name == "_static_p"
                else describe(getattr(node, name))
                for name in _saved_names(type(node))
            }
            return {"type": type(node).__name__, "fields": fields}
        if isinstance(node, jax.Array | np.ndarray | np.generic | float):
            array = np.asarray(node)
            # NumPy's format has no bfloat16, which float32 holds exactly.
            arrays[name := str(len(arrays))] = (
                array.astype(np.float32) if array.dtype.kind == "V" else array
            )
            return {"array": name, "dtype": array.dtype.name, "weak": jax.typeof(node).weak_type}
        return node

    manifest = json.dumps(
        {"format": "tailmix", "version": FORMAT_VERSION, "value": describe(value)}
    )
    path = Path(path).resolve()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".tailmix-") as folder:
        with open(draft := Path(folder, path.name), "wb") as file:
            np.savez(file, manifest=manifest, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def load(path: str | os.PathLike[str], *, to_float32: bool = False) -> Any:
    """Read what `save` wrote. With x64 off, float64 values are an error unless `to_float32`."""
    damaged = f"{path} is damaged, or is not a tailmix file"
    with open(path, "rb") as file:
        try:
            arrays = dict(np.lib.npyio.NpzFile(file))
            manifest = json.loads(str(arrays["manifest"]))
            newer = manifest["format"] == "tailmix" and manifest["version"] > FORMAT_VERSION
        except (*_DAMAGE, OSError, RuntimeError) as error:
            raise ValueError(f"{damaged}: {error}") from None
    if newer:
        raise ValueError(
            f"{path} has format version {manifest['version']}, and this release reads up to "
            f"version {FORMAT_VERSION}. Upgrade tailmix."
        )
    double = any(array.dtype == np.float64 for array in arrays.values())
    if double and not to_float32 and jnp.result_type(float) != np.float64:
        raise ValueError(
            f"{path} holds float64 values, which JAX would round because x64 is off. Call "
            "jax.config.update('jax_enable_x64', True), or pass to_float32=True."
        )

    def build(node: Any) -> Any:
        if not isinstance(node, dict):
            return tuple(node) if isinstance(node, list) else node
        if "array" in node:
            array = arrays[node["array"]].astype(jnp.dtype(node["dtype"]))
            if to_float32 and array.dtype == np.float64:
                return jnp.asarray(array.astype(np.float32))
            weak = node["weak"] and jnp.result_type(float) == array.dtype
            if weak and len(np.unique(array)) == 1:  # a Python number, perhaps broadcast
                return jnp.full(array.shape, array.flat[0].item())
            return jnp.asarray(array)
        kind = _TYPES[node["type"]]
        values = [build(node["fields"][name.lstrip("_")]) for name in _saved_names(kind)]
        return kind._unchecked(*values) if issubclass(kind, Record) else kind(*values)

    try:
        return build(upgraded(manifest, arrays))
    except _DAMAGE as error:
        raise ValueError(f"{damaged}: {error!r}") from None
