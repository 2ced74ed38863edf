"""Saved laws and fits.

A file is a NumPy .npz archive. Its entry "manifest" is JSON that gives the format version and the
tree of objects, and each array is an entry of its own. Nothing is pickled.
"""

import io
import json
import os
import stat
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.format import read_array

from tailmix.distributions.base.law import Law
from tailmix.distributions.base.record import Record, field_names
from tailmix.distributions.copula.law import Copula
from tailmix.distributions.copula.margins import CopulaLaw
from tailmix.distributions.finite_mixture.law import Mixture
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
from tailmix.fitting.engine.result import Fit
from tailmix.fitting.models.copula.result import CopulaFamily
from tailmix.fitting.models.gh.family import Family
from tailmix.fitting.models.gh.regression_fit import RegressionFit
from tailmix.fitting.models.mixture.result import MixtureFamily, MixtureFit
from tailmix.inputs.names import UNNAMED, Names
from tailmix.interop.migrations import upgraded
from tailmix.numerics.backend.passenger import Passenger
from tailmix.numerics.backend.tracing import require_concrete

FORMAT_VERSION = 3
_MIXING = GIG, FixedOrderGIG, Gamma, InverseGamma, InverseGaussian, PointMass
_OTHERS = GH, MultivariateGH, JointGH, NormalGamma, Cholesky, Diagonal, LowRank
_COMPOSITES = Mixture, Copula, CopulaLaw
_FITS = Fit, RegressionFit, MixtureFit, Family, MixtureFamily, CopulaFamily
_TYPES: dict[str, Any] = {kind.__name__: kind for kind in _MIXING + _OTHERS + _COMPOSITES + _FITS}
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
    return getattr(kind, "_fields", None) or field_names(kind)


def save(path: str | os.PathLike[str], value: Law | Fit) -> None:
    """Write a law or a fit, bit for bit.

    Args:
        path: Where to. An existing file is replaced only by a complete one, with its permissions.
        value: A law or a fit, or a batch of them.
    """
    if type(value) not in _TYPES.values() or not isinstance(value, Law | Fit):
        raise ValueError(
            f"can save only a law or a fit of this library, got {type(value).__name__}"
        )
    require_concrete("save", "it writes values to a file", value)
    arrays: dict[str, Any] = {}

    def describe(node: Any) -> Any:
        if type(node) in _TYPES.values():
            fields = {name: getattr(node, name) for name in _saved_names(type(node))}
            fields = {
                name.lstrip("_"): field if "static" in name else describe(field)
                for name, field in fields.items()
            }
            return {"type": type(node).__name__, "fields": fields}
        if isinstance(node, tuple):
            return list(map(describe, node))
        if isinstance(node, Passenger):
            return {"names": node.value}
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
        if path.exists():
            _copy_permissions(path, draft)
        draft.replace(path)


def _copy_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    mode = stat.S_IMODE(status.st_mode)
    if (status.st_uid, status.st_gid) != (new.stat().st_uid, new.stat().st_gid):
        try:
            os.chown(new, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)
        except PermissionError:  # the old group's rights must not pass to another
            mode &= ~stat.S_IRWXG
    new.chmod(mode)


def load(path: str | os.PathLike[str], *, to_float32: bool = False) -> Any:
    """Read what `save` wrote, in this or any earlier release.

    Args:
        path: The file. A damaged one is an error.
        to_float32: Round float64 values. Without it they are an error when x64 is off.

    Returns:
        The law or the fit.
    """
    damaged = f"{path} is damaged, or is not a tailmix file"
    with open(path, "rb") as file:
        try:
            arrays = _checked_arrays(file)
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
            return tuple(map(build, node)) if isinstance(node, list) else node
        if "names" in node:
            return UNNAMED if node["names"] is None else Names(tuple(node["names"]))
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
        if kind is MultivariateGH:
            return kind._unchecked(*values[:-1], names=values[-1])
        return kind._unchecked(*values) if issubclass(kind, Record) else kind(*values)

    try:
        return build(upgraded(manifest, arrays))
    except _DAMAGE as error:
        raise ValueError(f"{damaged}: {error!r}") from None


def _checked_arrays(file: BinaryIO) -> dict[str, np.ndarray]:
    """Each entry is read to its end before it is parsed, because only then is its sum checked."""
    with zipfile.ZipFile(file) as archive:
        contents = {name: io.BytesIO(archive.read(name)) for name in archive.namelist()}
    return {name.removesuffix(".npy"): read_array(data) for name, data in contents.items()}
