"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest

import rollick

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    pattern = rf"```{language}\n(.*?)```"
    return [
        pytest.param(text, id=page.name)
        for page in PAGES
        for text in re.findall(pattern, page.read_text(), re.DOTALL)
    ]


@pytest.mark.parametrize("text", blocks("python"))
def test_python_examples(text):
    Path("example.py").write_text(text)
    assert runpy.run_path("example.py", run_name="example")["run"].timesteps > 0


@pytest.mark.parametrize("text", blocks("yaml"))
def test_settings_files(text):
    Path("example.yaml").write_text(text)
    assert rollick.train(conf_file="example.yaml", n_timesteps=64).timesteps == 64


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\(([\w./-]+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
