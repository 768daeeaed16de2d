# On Debian, each target installs what it needs: system packages (with sudo unless run as root), Python
# into .python if it is missing, and libraries into .venv. PYTHON=PATH selects another interpreter.

VENV := .venv
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
DEMO_PACKAGES := libportaudio2 mosquitto
TEST_PACKAGES := $(DEMO_PACKAGES) chromium gcc libc6-dev pkg-config libsystemd-dev systemd openssl \
	libasound2-plugins pulseaudio pulseaudio-utils mosquitto-clients nginx-light strace

export PATH := $(CURDIR)/$(VENV)/bin:$(PATH):/usr/sbin
PIP_INSTALL := $(VENV)/bin/pip install --quiet --constraint constraints.txt
RUN_SCRIPT := PYTHONPATH=tests $(VENV)/bin/python

.PHONY: demo test lint benchmark verdicts faults locks-figures test-arm test-systemd backbone demo-models \
	constraints demo-packages test-packages

demo: $(VENV)/.demo
	$(VENV)/bin/tracksense demo

# A third of the tests' time is spent waiting, so two cores keep three workers busy.
test: lint
	$(VENV)/bin/pytest -q --durations=5 --numprocesses=3 --dist=worksteal

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

benchmark: $(VENV)/.dev
	$(RUN_SCRIPT) tests/benchmarks/speed.py

# SOUNDS is an optional directory of real recordings to play in the background.
verdicts: $(VENV)/.dev
	$(RUN_SCRIPT) tests/benchmarks/verdicts.py model/demo/demo.onnx --seed 9000
	$(RUN_SCRIPT) tests/benchmarks/run_detection.py model/demo/demo.onnx --seed 9000 $(if $(SOUNDS),--sounds "$(SOUNDS)")

faults: $(VENV)/.dev
	$(RUN_SCRIPT) tests/benchmarks/faults.py

locks-figures: $(VENV)/.dev
	$(RUN_SCRIPT) tests/benchmarks/locks_accuracy.py methods
	$(RUN_SCRIPT) tests/benchmarks/locks_accuracy.py single-click
	$(RUN_SCRIPT) tests/benchmarks/locks_interference.py
	$(RUN_SCRIPT) tests/benchmarks/locks_speed.py

test-arm: $(VENV)/.demo
	sh tests/install/arm.sh

test-systemd: $(VENV)/.dev
	$(SUDO) env $(RUN_SCRIPT) tests/install/verify_unit.py

backbone: $(VENV)/.dev
	$(VENV)/bin/python -m tracksense_model.surfaces.pretrain

demo-models: $(VENV)/.dev
	model/demo/make-demo.sh
	model/demo/make-demo-locks.sh

# Pins new dependencies and keeps the other pins. UPGRADE=1 moves every pin to its latest release.
constraints: $(VENV)/pyvenv.cfg
	$(PIP_INSTALL) uv
	$(VENV)/bin/uv pip compile pyproject.toml --quiet --all-extras --universal --system-certs --no-annotate \
		--custom-compile-command "make constraints" --output-file constraints.txt $(if $(UPGRADE),--upgrade)

$(VENV)/pyvenv.cfg: .python-version
	python=$$(scripts/get-python.sh .python) && "$$python" -m venv --clear $(VENV)

$(VENV)/.demo: pyproject.toml constraints.txt $(VENV)/pyvenv.cfg | demo-packages
	$(PIP_INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.demo | test-packages
	$(PIP_INSTALL) --editable ".[dev]"
	touch $@

demo-packages:
	@scripts/install-packages.sh $(DEMO_PACKAGES)

test-packages:
	@scripts/install-packages.sh $(TEST_PACKAGES)
