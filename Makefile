# Variables: PYTHON (default: found by tools/find_python.sh), TORCH_INDEX_URL, VENV, PYTEST_FLAGS.
VENV ?= .venv
BIN := $(VENV)/bin
# The stamp names the ROS 2 in use, so that sourcing another one runs the set-up again.
SETUP_STAMP := $(VENV)/ready-$(or $(ROS_DISTRO),wheels)
SETUP_INPUTS := setup.py package.xml tools/setup.sh tools/ros-wheels.txt pvrcnn_ros/conversions/interfaces.py

.PHONY: setup setup-test demo lint test gpu-check

setup: $(SETUP_STAMP)

setup-test: $(SETUP_STAMP)-to-test

demo: $(SETUP_STAMP)
	$(BIN)/pvrcnn demo

lint: setup-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

test: lint
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal $(PYTEST_FLAGS)

# Needs no ROS and no set-up: only torch with CUDA and the numerical libraries.
gpu-check:
	PYTHONPATH=. $(or $(PYTHON),python3) tools/check_gpu.py

$(SETUP_STAMP): $(SETUP_INPUTS)
	VENV=$(VENV) bash tools/setup.sh
	touch $@

$(SETUP_STAMP)-to-test: $(SETUP_STAMP)
	$(BIN)/python -m pip install --quiet --constraint $(VENV)/constraints.txt --editable '.[test]'
	touch $@
