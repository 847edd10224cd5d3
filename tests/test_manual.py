"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

import rollick
from rollick.cli.parser import parse
from rollick.studies.spaces import search_space

import generate
from helpers import settings_for, slow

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


@pytest.mark.parametrize(
    ("page", "script"), [("own_environment.md", "inventory.py"), ("robot_to_c.md", "robot_to_c.py")]
)
def test_excerpts_are_from_the_example(page, script):
    excerpts = [each.values[0] for each in blocks("py") if each.id == page]
    assert excerpts and all(x in (ROOT / "examples" / script).read_text() for x in excerpts)


@pytest.mark.slow
@pytest.mark.parametrize("text", [x for x in blocks("py") if x.id == "sb3.md"])
def test_the_scripts_to_compare_with_run(text):
    pytest.importorskip("stable_baselines3")
    Path("example.py").write_text(text)
    assert runpy.run_path("example.py")["model"].num_timesteps == 4096


def test_every_public_name_is_in_the_reference_and_every_page_in_the_site():
    shown = re.findall(r"^::: rollick\.(\w+)$", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert sorted(shown) == sorted(rollick.__all__)
    listed = re.findall(r"\w+\.md$", (ROOT / "mkdocs.yml").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(page.name for page in ROOT.glob("docs/*.md"))


@pytest.mark.parametrize("text", blocks("yaml"))
def test_settings_files(text):
    Path("example.yaml").write_text(text)
    if text.startswith("# A search space"):
        assert search_space(settings_for(), "example.yaml")["gamma"].scale == "horizon"
        return
    assert rollick.train(conf_file="example.yaml", n_timesteps=64).timesteps == 64


@pytest.mark.parametrize("text", blocks("sh"))
def test_commands_have_flags_that_exist(text):
    for line in text.replace("\\\n", " ").splitlines():
        program, *words = shlex.split(line, comments=True)
        if program == "rollick":
            assert parse(words).command == words[0]
        elif program.endswith("python"):
            assert (ROOT / words[0]).exists()


@pytest.mark.parametrize(
    ("script", "flags", "last"),
    [
        ("compiled_env.py", "--steps 2000", "mean return"),
        ("inventory.py", "--steps 4096 --episodes 5", "PPO: "),
        slow("robot_to_c.py", "--steps 2048 --episodes 2", "Ideal: of 2 episodes"),
        slow("robot_tutorial.py", "--scale 0.004", "Sparse reward, curiosity episodic"),
    ],
)
def test_example_scripts(script, flags, last, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [script, *flags.split()])
    runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
    assert capsys.readouterr().out.splitlines()[-1].startswith(last)


@pytest.mark.parametrize("name", generate.PAGES)
def test_generated_pages_are_current(name):
    assert (ROOT / "docs" / name).read_text() == generate.PAGES[name](), "run docs/generate.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\(([\w./-]+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
