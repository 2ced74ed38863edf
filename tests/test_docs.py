import ast
import re
import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("quick_compilation")
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LAYERS = ["numerics", "distributions", "fitting", "interop", "plot"]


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


def test_imports_follow_the_code_map():
    for rank, layer in enumerate(LAYERS):
        for path in ROOT.glob(f"src/tailmix/{layer}/*.py"):
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.ImportFrom) and node.module.startswith("tailmix."):
                    assert node.module.split(".")[1] in LAYERS[: rank + 1], (
                        f"{node.module} in {path}"
                    )
