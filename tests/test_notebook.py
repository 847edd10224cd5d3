"""What a real Jupyter kernel shows."""

import html
import json
import re
import sys
from pathlib import Path

import pytest

manager = pytest.importorskip("jupyter_client.manager")


@pytest.fixture
def cell(tmp_path_factory, monkeypatch):
    """Runs code, and returns its outputs as (kind, content). It can interrupt at some output."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path_factory.mktemp("ipython")))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    kernel, client = manager.start_new_kernel(startup_timeout=240)

    def run(code, interrupts_at=None):
        outputs = []

        def hear(message):
            nonlocal interrupts_at
            outputs.append((message["msg_type"], message["content"]))
            if interrupts_at and re.search(interrupts_at, str(message["content"].get("data"))):
                interrupts_at = None
                kernel.interrupt_kernel()

        client.execute_interactive(code, output_hook=hear, timeout=240, stop_on_error=False)
        return [each for each in outputs if each[0] not in ("status", "execute_input")]

    yield run
    client.stop_channels()
    kernel.shutdown_kernel(now=True)


def of_kind(outputs, kind):
    return [content for its, content in outputs if its == kind]


def test_progress_is_one_output_an_interrupt_saves_and_a_report_shows(cell):
    start = """
import rollick
def note(training): training.notes["tag"] = "<b>"
rollick.train("ppo", "CartPole-v1", n_timesteps=10**9, callback=note, eval_freq=-1)
"""
    outputs = cell(start, interrupts_at=r"return \d.*tag")
    (first,), updates = of_kind(outputs, "display_data"), of_kind(outputs, "update_display_data")
    assert {each["transient"]["display_id"] for each in updates} == {*first["transient"].values()}
    page = updates[-1]["data"]["text/html"]
    assert "<progress" in page and "tag &lt;b&gt;" in page and "1,000,000,000 steps" in page
    streams = [(each["name"], each["text"]) for each in of_kind(outputs, "stream")]
    assert not any("\x1b" in text or "steps/s" in text for _, text in streams)
    assert "".join(text for name, text in streams if name == "stderr").count("\n") == 1
    (error,) = of_kind(outputs, "error")
    assert error["traceback"] == ["Interrupted: stopped by SIGINT; saved in logs/ppo/CartPole-v1_1"]

    status = json.loads(Path("logs/ppo/CartPole-v1_1/run.json").read_text())
    assert status["status"] == "interrupted" and status["timesteps"] > 0
    total = status["timesteps"] + 64
    outputs = cell(f"rollick.resume('logs/ppo/CartPole-v1_1', {total}, callback=[]).timesteps")
    assert int(of_kind(outputs, "execute_result")[0]["data"]["text/plain"]) >= total

    (shown,) = of_kind(cell("rollick.report('logs')"), "execute_result")
    (framed,) = re.findall(r'<iframe sandbox .* srcdoc="([^"]*)"', shown["data"]["text/html"])
    assert html.unescape(framed) == Path("report.html").read_text()


@pytest.mark.slow
def test_a_sweep_takes_a_class_from_a_cell_and_can_be_interrupted(cell):
    start = """
import rollick
from gymnasium.envs.classic_control import CartPoleEnv
class Pole(CartPoleEnv): pass
rollick.sweep("ppo", Pole, n_timesteps=10**9, n_jobs=1, eval_freq=-1)
"""
    (error,) = of_kind(cell(start, interrupts_at=r"ppo Pole seed:0 \| return"), "error")
    assert error["ename"] == "Interrupted"
    status = json.loads(Path("logs/ppo/Pole_1/run.json").read_text())
    assert status["status"] == "interrupted" and status["timesteps"] > 0
