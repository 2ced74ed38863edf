"""From the manifests of earlier format versions to that of the current one."""

from typing import Any

import numpy as np

Node = dict[str, Any]
Arrays = dict[str, np.ndarray]


def upgraded(manifest: Node, arrays: Arrays) -> Node:
    """The manifest's tree in the current format. New entries are added to `arrays`."""
    node, version = manifest["value"], manifest["version"]
    node = _from_version_1(node, arrays) if version == 1 else node
    if version <= 2 and node["type"] == "Fit":  # which could not be a regression
        node["fields"]["model"]["fields"]["covariates"] = 0
    return node


def _from_version_1(node: Node, arrays: Arrays, symmetric: bool | None = None) -> Node:
    """Version 1 stored what a family fixes as arrays. A fit says whether it was `symmetric`."""
    kind, fields = node["type"], dict(node["fields"])
    if kind == "Fit":
        held = fields["model"]["fields"]["symmetric"]
        fields["dist"] = _from_version_1(fields["dist"], arrays, held)
        fields["names"] = fields["dist"]["fields"]["names"] = {"names": fields["columns"]}
        family = fields["model"]["fields"]
        order = fields["dist"]["fields"]["mixing"]["fields"].get("static_p")
        family = family | {"shrunk": False, "cholesky": False, "static_order": order}
        fields["model"] = {"type": "Family", "fields": family}
        # Version 1 kept nothing of the data and its weights but their total.
        batch = arrays[fields["observations"]["array"]].shape
        for name, shape in ("typical_weight", ()), ("fingerprint", (2, 2 * family["d"] + 1)):
            arrays[name] = np.full((*batch, *shape), np.nan, np.float32)
            fields[name] = fields["observations"] | {"array": name}
    elif kind == "JointGH":
        fields["law"] = _from_version_1(fields["law"], arrays)
    elif kind in ("GH", "MultivariateGH"):
        fields["mixing"] = _from_version_1(fields["mixing"], arrays, symmetric)
        fields["names"] = {"names": None}
        if _was_student_or_normal(fields, arrays) if symmetric is None else symmetric:
            fields["gamma"] = None
    elif kind == "FixedOrderGIG":
        # One order for all the laws, if the other parameters still give the batch its shape.
        p, a, b = (arrays[fields[name]["array"]] for name in "pab")
        orders = np.unique(p[~np.isnan(p)])
        static = len(orders) == 1 and p.shape in ((), a.shape, b.shape)
        fields["static_p"] = float(orders[0]) if static else None
        fields["leaf_p"] = None if static else fields["p"]
    elif kind == "NormalGamma":
        batch = np.broadcast_shapes(*(arrays[field["array"]].shape for field in fields.values()))
        arrays["lost"] = np.zeros((*batch, 4), np.float32)
        fields["lost"] = fields["sum_of_squares"] | {"array": "lost"}
        fields["names"] = {"names": None}
    return {"type": kind, "fields": fields}


def _was_student_or_normal(fields: Node, arrays: Arrays) -> bool:
    mu, gamma = (arrays[fields[name]["array"]] for name in ("mu", "gamma"))
    named_case = fields["mixing"]["type"] in ("InverseGamma", "PointMass")
    return named_case and gamma.shape == mu.shape and not gamma.any()
