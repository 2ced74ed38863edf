import ast
import doctest
import graphlib
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import tailmix as tm
from tailmix.distributions.base.batch import Batched

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LAYERS = [
    "text",
    "numerics.backend",
    "numerics",
    "inputs",
    "special",
    "distributions.base",
    "fitting.engine",
    "distributions",
    "fitting.data",
    "fitting.models",
    "fitting",
    "assessment",
    "risk",
    "interop",
    "plot",
]


def snippets(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), flags=re.S)


@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(snippets(page)), str(page), "exec"), {})


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#:]+)[#)]", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{target} in {page.name}"


def test_api_reference_lists_every_public_name():
    listed = re.findall(r"^::: tailmix\.(\w+)$", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
    assert sorted(listed) == sorted([*tm.__all__, "plot"])


def imports():
    """{module: the modules of this package that it imports, at any depth of its code}."""
    graph = {}
    for path in ROOT.glob("src/tailmix/**/[!_]*.py"):
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        graph[".".join(path.relative_to(ROOT / "src/tailmix").with_suffix("").parts)] = [
            f"{node.module}.{name.name}".removeprefix("tailmix.")
            for node in nodes
            if isinstance(node, ast.ImportFrom) and node.module.startswith("tailmix")
            for name in node.names
        ]
    return {
        module: {name if name in graph else name.rpartition(".")[0] for name in names}
        for module, names in graph.items()
    }


def layer(module):
    return LAYERS.index(max((name for name in LAYERS if module.startswith(name)), key=len))


def test_imports_follow_the_code_map_and_form_no_circle():
    graph = imports()
    upwards = [(one, two) for one in graph for two in graph[one] if layer(two) > layer(one)]
    assert not upwards
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) >= len(graph)


def public_callables():
    """(name, function, docstring) for each public function, method and constructor."""
    for name in tm.__all__:
        value = getattr(tm, name)
        if not inspect.isclass(value):
            yield name, value, inspect.getdoc(value)
            continue
        if "Args:" in (inspect.getdoc(value) or "") or issubclass(value, Batched):
            yield name, value.__init__, inspect.getdoc(value)
        for method, member in inspect.getmembers(value, inspect.isroutine):
            if method[0] != "_" and (getattr(member, "__module__", "") or "").startswith("tailmix"):
                yield f"{name}.{method}", member, inspect.getdoc(member)


def test_every_argument_is_explained():
    for name, function, text in public_callables():
        assert text, name
        for argument in inspect.signature(function).parameters.keys() - {"self"}:
            assert f"    {argument}: " in text, f"{argument} of {name}"


def test_examples_in_docstrings():
    parser, runner = doctest.DocTestParser(), doctest.DocTestRunner()
    for text in sorted({text for *_, text in public_callables() if ">>>" in text}):
        runner.run(parser.get_doctest(text, {"tm": tm, "jax": jax}, text.split("\n")[0], None, 0))
    assert runner.tries >= 10 and not runner.failures


def test_a_second_run_compiles_nothing(tmp_path):
    program = (
        "import jax, tailmix as tm; jax.numpy.ones(2); tm.enable_compilation_cache(); events = []\n"
        "jax.monitoring.register_event_listener(lambda name, **_: events.append(name))\n"
        "tm.GH.student_t(0.0, 1.0, 4.0).log_prob(1.0)\n"
        "print(sum(name.endswith('cache_misses') for name in events))"
    )
    environment = {key: x for key, x in os.environ.items() if "CACHE" not in key}
    environment["XDG_CACHE_HOME"] = str(tmp_path)
    first, second = (
        int(subprocess.check_output([sys.executable, "-c", program], env=environment))
        for _ in range(2)
    )
    assert first > 0 == second and any((tmp_path / "tailmix").iterdir())
