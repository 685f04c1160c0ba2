"""The examples and the README's code run as printed."""

import builtins
import re
import runpy
from pathlib import Path

import pytest

import splinenet as sn
from splinenet import errors
from tests.plugins.support import needs_onnxruntime

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(path, marks=[needs_onnxruntime] if path.name == "serve_onnx.py" else [])
    for path in sorted(ROOT.glob("examples/*.py"))
]


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda path: path.name)
def test_example_runs_and_prints_no_nan(script, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    output = capsys.readouterr().out
    assert output.strip()
    assert not re.search(r"\bnan\b", output, re.IGNORECASE)


def test_readme_code_prints_the_documented_summary(capsys):
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    expected = re.search(r"```text\n(.*?)```", text, re.DOTALL).group(1)
    assert " ".join(expected.split()) in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_documentation_links_resolve(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_error_and_warning_classes_are_exported():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    documented = set(re.findall(r"`(?:sn\.)?([A-Z]\w+(?:Error|Warning))`", text))
    defined = {name for name in vars(errors) if name.endswith(("Error", "Warning"))}
    assert "DataError" in documented
    for name in documented - vars(builtins).keys() | defined:
        assert name in sn.__all__
        assert getattr(sn, name) is getattr(errors, name)
