ifeq ($(OS),Windows_NT)
PYTHON ?= py -$(shell cat .python-version)
BIN := .venv/Scripts
EXE := .exe
else
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
EXE :=
endif
PIP ?= $(BIN)/python -m pip
DEPENDS := pyproject.toml constraints.txt

.PHONY: demo test test-quick lint gpu-check setup

demo: .venv/.demo
	$(BIN)/f5-lightning demo

test: .venv/.dev
	$(BIN)/python -m pytest -n 2 --dist worksteal

test-quick: .venv/.dev
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "not slow and not inductor and not extended"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# It installs nothing, so that it works with no network: it takes .venv if there is one, and else the machine's python3.
gpu-check:
	PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}" $(or $(wildcard $(BIN)/python),python3) benchmarks/gpu_check.py $(FLAGS)

setup: .venv/.all

$(BIN)/python$(EXE):
	$(PYTHON) -m venv .venv

.venv/.demo: EXTRAS := demo
.venv/.dev: EXTRAS := arrow,asr,dev,espeak,evaluate,lhotse,lora,notebooks,onnx,serve,sweeps,tacotron,tensorboard,units,whisper-cleaners
.venv/.all: EXTRAS := arrow,asr,demo,dev,espeak,evaluate,g2p-en,japanese,lhotse,lora,notebooks,onnx,serve,sweeps,tacotron,tensorboard,units,whisper-cleaners
# These declare pesq and webrtcvad, which need a C compiler and are never called. The dev extra has what they import.
.venv/.dev .venv/.all: NO_DEPS_PACKAGES := bigvgan resemblyzer
.venv/.demo .venv/.dev .venv/.all: $(DEPENDS) | $(BIN)/python$(EXE)
	$(PIP) install --constraint constraints.txt --editable '.[$(EXTRAS)]'
	$(if $(NO_DEPS_PACKAGES),$(PIP) install --constraint constraints.txt --no-deps $(NO_DEPS_PACKAGES))
	touch $@
