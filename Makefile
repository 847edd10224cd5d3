PYTHON ?= python3
BIN := .venv/bin
# Stamps: Rollick alone is installed, and so are all its extras and the tools.
CORE := .venv/.core
READY := .venv/.ready

.PHONY: demo test stress lint docs format setup peers

demo: $(CORE)
	$(BIN)/rollick train --algo ppo --env CartPole-v1 --seed 0

# Without one thread for each pool, the two test processes would fight for the cores.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

test: $(READY)
	$(PYTEST) -m "not slow"

stress: $(READY)
	$(PYTEST) -m slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/zensical build --clean --strict

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

setup: $(READY)

peers:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet -c constraints.txt -r benchmarks/requirements-peers.txt

$(CORE): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[all,dev]"
	@# Memory Gym pins an old Gymnasium, but works with the current one.
	$(BIN)/pip install --quiet -c constraints.txt --no-deps memory-gym
	touch $(CORE) $@
