"""The examples and the code in the docs run as they stand."""

import importlib.util
import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text()]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["example"])
    yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_python_blocks_of_a_page_run_in_order(page):
    blocks = re.findall(r"^```python\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)
    assert len(blocks) == page.read_text().count("```python")
    if not importlib.util.find_spec("onnxruntime"):  # it has no build for Python 3.15
        blocks = [block for block in blocks if "onnxruntime" not in block]
    Path("page.py").write_text("\n".join(blocks))
    runpy.run_path("page.py", run_name="__main__")


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda example: example.name)
def test_an_example_prints_or_draws_its_result(example, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out or list(Path().glob("*.png"))


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_api_reference_is_current():
    assert runpy.run_path(str(ROOT / "docs/build_api.py"))["page"]() == (ROOT / "docs/api.md").read_text(), "make api"
