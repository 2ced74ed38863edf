import itertools
import json
import re

import jax
import numpy as np
import pandas as pd
import pytest
from support import REFERENCE, assert_close, assert_trees_close, draw, normal_part

import tailmix as tm

LAW = tm.MultivariateGH.nig(*normal_part(2), 1 / 3)


def assert_identical(one, two):
    assert getattr(one, "columns", None) == getattr(two, "columns", None)
    assert jax.tree.structure(one) == jax.tree.structure(two)
    for x, y in zip(jax.tree.leaves(one), jax.tree.leaves(two), strict=True):
        assert jax.typeof(x) == jax.typeof(y) and np.asarray(x).tobytes() == np.asarray(y).tobytes()


@pytest.mark.parametrize(
    "value",
    [
        tm.GIG([0.1, 0.2], 1 / 3, 0.0),
        tm.GH.student_t(np.float32(0.1), np.float32(1), np.float32(3)),
        tm.GH.normal(-0.0, jax.numpy.bfloat16(3)),
        tm.GH.hyperbolic(0, 1, 2, 3, 4).joint(),
        tm.MultivariateGH.variance_gamma([0, 1], [1, 0], tm.LowRank([[1], [2]], [1, 3]), 2.0),
        tm.MultivariateGH.normal([0, 1], tm.Diagonal([1, 2])),
        tm.NormalGamma.eurocode(),
        tm.MultivariateGH.student_t([0, 1], tm.Cholesky([[1, 0], [2, 3]]), [3, 4]),
        LAW,
    ],
    ids=lambda value: type(value).__name__,
)
def test_laws_come_back_bit_for_bit(value, tmp_path):
    tm.save(tmp_path / "law", value)
    assert_identical(tm.load(tmp_path / "law"), value)
    assert [path.name for path in tmp_path.iterdir()] == ["law"]


def test_fits_come_back_whole(tmp_path):
    fit = tm.fit(pd.DataFrame(draw(300, 2), columns=["Zürich €", '=1+"1"']), "t", history=True)
    tm.save(str(tmp_path / "fit.npz"), fit)
    assert_identical(tm.load(tmp_path / "fit.npz"), fit)


def test_version_1_file():
    fit = tm.load(REFERENCE / "version_1/nig_fit.npz")
    assert (fit.family, fit.columns, fit.status) == ("nig", ("u", "v"), tm.Status.CONVERGED)
    assert fit.dist.columns == ("u", "v") and np.isfinite(fit.aic)
    assert len(fit.history) == fit.steps and fit.parameter_count == 8
    assert_close(fit.dist.log_prob(draw(300, 2)).sum(), fit.log_likelihood, 1e-12)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("student", tm.GH.student_t([0.1, 0.2], 2.0, 5.0)),
        ("hyperbolic_joint", tm.GH.hyperbolic(0, 1, 2, 3, 4).joint()),
        ("normal_gamma", tm.NormalGamma([1.0, 2.0], 2, 3, 4)),
    ],
)
def test_version_1_laws_get_the_structure_of_their_constructor(name, expected):
    law = tm.load(REFERENCE / f"version_1/{name}.npz")
    assert jax.tree.structure(law) == jax.tree.structure(expected)
    assert_trees_close(law, expected, 0)


def test_version_1_batch_of_fits():
    fits, x = tm.load(REFERENCE / "version_1/t_fits.npz"), draw(300).reshape(2, 150)
    assert fits.dist.symmetric and fits[1].converged
    assert_close(fits.dist.log_prob(x.T).sum(0), fits.log_likelihood, 1e-12)


def test_damage_never_gives_other_values(tmp_path):
    tm.save(path := tmp_path / "law", LAW)
    whole = path.read_bytes()
    flipped = [whole[:i] + bytes([whole[i] ^ 16]) + whole[i + 1 :] for i in range(0, len(whole), 7)]
    for content in [b"", b"p,a,b\n", whole[:-30], *flipped]:
        path.write_bytes(content)
        try:
            assert_identical(tm.load(path), LAW)
        except ValueError as error:
            assert "is damaged" in str(error)


def test_a_flipped_header_bit_of_a_long_array(tmp_path):
    tm.save(path := tmp_path / "law", tm.Gamma(np.arange(1.0, 5000), 1.0))
    whole = path.read_bytes()
    for header in re.finditer(b"\x93NUMPY", whole):
        for place, bit in itertools.product(range(header.start(), header.start() + 24), (2, 4, 16)):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ bit]) + whole[place + 1 :])
            with pytest.raises(ValueError, match="is damaged"):
                tm.load(path)


def test_a_private_file_stays_private(tmp_path):
    tm.save(path := tmp_path / "law", LAW)
    path.chmod(0o600)
    tm.save(path, LAW)
    assert path.stat().st_mode & 0o777 == 0o600


def test_options_may_be_numpy_scalars(tmp_path):
    options = {"factors": np.int64(2), "symmetric": np.True_, "max_steps": np.int32(2000)}
    fit = tm.fit(
        draw(300, 6), np.str_("t"), dof=np.float32(5), tolerance=np.float64(0.1), **options
    )
    tm.save(tmp_path / "fit", fit)
    assert_identical(tm.load(tmp_path / "fit"), fit)


def test_version_2_fit(tmp_path):
    tm.save(tmp_path / "fit.npz", fit := tm.fit(draw(300), "t"))
    entries = dict(np.load(tmp_path / "fit.npz"))
    manifest = json.loads(str(entries["manifest"])) | {"version": 2}
    del manifest["value"]["fields"]["model"]["fields"]["covariates"]
    np.savez(tmp_path / "old.npz", **entries | {"manifest": json.dumps(manifest)})
    assert str(tm.load(tmp_path / "old.npz")) == str(fit)


def test_newer_version(tmp_path):
    np.savez(tmp_path / "new.npz", manifest=json.dumps({"format": "tailmix", "version": 4}))
    with pytest.raises(ValueError, match=r"version 4.*Upgrade"):
        tm.load(tmp_path / "new.npz")


def test_float64_is_not_rounded_silently(tmp_path):
    tm.save(tmp_path / "law", LAW)
    with jax.enable_x64(False):
        with pytest.raises(ValueError, match="x64 is off"):
            tm.load(tmp_path / "law")
        assert tm.load(tmp_path / "law", to_float32=True).mu.dtype == np.float32


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    tm.save(path := tmp_path / "law", LAW)
    with pytest.raises(ValueError, match="only a law or a fit"):
        tm.save(path, {"law": LAW})

    def fail(file, **arrays):
        file.write(b"half")
        raise OSError("disk full")

    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(OSError, match="disk full"):
        tm.save(path, tm.Gamma(1, 1))
    assert_identical(tm.load(path), LAW)
    assert list(tmp_path.iterdir()) == [path]
