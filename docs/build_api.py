"""Write api.md from the docstrings."""

import inspect
import re
from pathlib import Path

import tailmix as tm
from tailmix.distributions.base.batch import Batched
from tailmix.distributions.base.exponential_family import ExponentialFamily
from tailmix.distributions.base.law import Law
from tailmix.distributions.base.scalar import ScalarLaw
from tailmix.distributions.gh.normal_mixture import NormalMixture
from tailmix.distributions.mixing.base import Mixing
from tailmix.distributions.mixing.gig import GIGFamily

BASES = [Batched, Law, ScalarLaw, ExponentialFamily, Mixing, GIGFamily, NormalMixture]


def call(name, function):
    signature = inspect.signature(function)
    kept = [
        p.replace(annotation=p.empty)
        for p in signature.parameters.values()
        if p.name not in ("self", "cls")
    ]
    return f"`{name}{inspect.Signature(kept)}`"


def text(value):
    doc = inspect.getdoc(value) or ""
    head, _, arguments = doc.partition("Args:\n")
    arguments = re.sub(r"\n {8}", " ", arguments)
    return (head + re.sub(r"^    (\w+):", r"- `\1`:", arguments, flags=re.M)).strip()


def members(kind):
    for name, member in vars(kind).items():
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        if not name.startswith("_") and inspect.isfunction(function):
            title = f"`{name}`" if isinstance(member, property) else call(name, function)
            yield f"- {title} {' '.join(text(getattr(kind, name)).split())}".rstrip()


def describe_class(kind):
    built_by_users = (
        kind not in BASES
        and inspect.isfunction(vars(kind).get("__init__"))
        and kind not in (tm.Fit, tm.Inference)
    )
    yield f"### {call(kind.__name__, kind.__init__) if built_by_users else f'`{kind.__name__}`'}"
    yield text(kind)
    if bases := [f"`{base.__name__}`" for base in BASES if base in kind.__mro__[1:]]:
        yield f"Also has the methods of {', '.join(bases)}."
    if fields := [
        name for name in vars(kind).get("__annotations__", {}) if not name.startswith("_")
    ]:
        yield f"Fields: {', '.join(f'`{name}`' for name in fields)}."
    yield "\n".join(members(kind))


def page():
    public = {name: getattr(tm, name) for name in tm.__all__}
    plots = {
        f"plot.{name}": getattr(tm.plot, name)
        for name in ("histogram", "qq", "contours", "history", "prior_posterior")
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
