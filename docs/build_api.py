"""Write api.md from the docstrings."""

import inspect
import re
from pathlib import Path

import tailmix as tm
from tailmix.distributions.base.batch import Batched
from tailmix.distributions.base.composite import Composite
from tailmix.distributions.base.exponential_family import ExponentialFamily
from tailmix.distributions.base.law import Law
from tailmix.distributions.base.returns import Returns
from tailmix.distributions.base.scalar import ScalarLaw
from tailmix.distributions.gh.dispersion import Dispersion
from tailmix.distributions.gh.normal_mixture import NormalMixture
from tailmix.distributions.mixing.base import Mixing
from tailmix.distributions.mixing.gig import GIGFamily

BASES = [
    Batched,
    Dispersion,
    Law,
    ScalarLaw,
    Returns,
    Composite,
    ExponentialFamily,
    Mixing,
    GIGFamily,
    NormalMixture,
]


def call(name, function):
    signature = inspect.signature(function)
    kept = [
        p.replace(annotation=p.empty)
        for p in signature.parameters.values()
        if p.name not in ("self", "cls")
    ]
    return f"`{name}{inspect.Signature(kept)}`"


def text(value):
    """A docstring as Markdown. Its examples are run by the tests, and left out here."""
    doc = (inspect.getdoc(value) or "").partition("Example:\n")[0]
    doc, _, result = doc.partition("Returns:\n")
    doc = re.sub(r"\n {8}", " ", re.sub(r"(Args|Attributes):\n", "", doc))
    doc = re.sub(r"^    (\w+):", r"- `\1`:", doc, flags=re.M).strip()
    return f"{doc}\n\nReturns: {' '.join(result.split())}" if result else doc


def members(kind):
    for name, member in vars(kind).items():
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        if not name.startswith("_") and inspect.isfunction(function):
            title = f"`{name}`" if isinstance(member, property) else call(name, function)
            summary, *details = re.split(r"\n+(?=- `|Returns: )", text(getattr(kind, name)))
            yield f"- {title} {' '.join(summary.split())}".rstrip()
            yield from (f"  - {line.removeprefix('- ')}" for line in details)


def describe_class(kind):
    built_by_users = (
        kind not in BASES
        and inspect.isfunction(vars(kind).get("__init__"))
        and kind not in (tm.Fit, tm.Inference, tm.OnlineState, tm.RegressionFit, tm.MixtureFit)
    )
    yield f"### {call(kind.__name__, kind.__init__) if built_by_users else f'`{kind.__name__}`'}"
    yield text(kind)
    if bases := [f"`{base.__name__}`" for base in BASES if base in kind.__mro__[1:]]:
        yield f"Also has the methods of {', '.join(bases)}."
    if "Attributes:" not in (kind.__doc__ or "") and (
        fields := [
            name for name in vars(kind).get("__annotations__", {}) if not name.startswith("_")
        ]
    ):
        yield f"Fields: {', '.join(f'`{name}`' for name in fields)}."
    yield "\n".join(members(kind))


def page():
    public = {name: getattr(tm, name) for name in tm.__all__}
    plots = {
        f"plot.{name}": getattr(tm.plot, name)
        for name in (
            "histogram",
            "qq",
            "contours",
            "clusters",
            "history",
            "prior_posterior",
            "backtest",
        )
    }
    parts = [
        "# API reference",
        "Built from the docstrings by `python docs/build_api.py`.",
        "## Functions",
    ]
    for name, value in (public | plots).items():
        if not inspect.isclass(value):
            parts += [f"### {call(name, value)}", text(value)]
    for title, kinds in (
        ("Classes", filter(inspect.isclass, public.values())),
        ("Shared methods", BASES),
    ):
        parts += [f"## {title}", *(part for kind in kinds for part in describe_class(kind))]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
