import ast
import graphlib
import re
import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("quick_compilation")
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


def test_api_reference_is_current():
    built = runpy.run_path(str(ROOT / "docs/build_api.py"))["page"]()
    assert (ROOT / "docs/api.md").read_text(encoding="utf-8") == built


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
