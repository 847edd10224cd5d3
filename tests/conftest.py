import pytest


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    """Runs go to `logs` in the working folder, so every test gets an empty one."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["kernels", "torch"])
def backend(request):
    return request.param


@pytest.fixture(params=["ppo", "a2c", "maa2c", "reinforce"])
def algo(request):
    return request.param
