PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PLAIN := .venv-demo
PEERS := .venv-peers
TORCH := .venv-torch

.PHONY: demo test lint notebooks record bench bench-models bench-tasks bench-padding bench-scaling bench-stages parity

demo: $(PLAIN)/installed
	@$(PLAIN)/bin/python examples/train_classifier.py $(DATA)

test: $(VENV)/installed
	$(BIN)/pytest -n 2 --dist worksteal

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Runs every notebook. With SAVE=1 it also stores the new outputs.
notebooks: $(VENV)/installed
	PATH="$(abspath $(BIN)):$$PATH" jupyter execute --timeout 900 $(if $(SAVE),--inplace) notebooks/*.ipynb

bench: $(VENV)/installed $(PEERS)/installed
	$(BIN)/python benchmarks/speed.py $(DATA) --peers-python $(PEERS)/bin/python

bench-models: $(VENV)/installed $(TORCH)/installed
	$(BIN)/python benchmarks/models.py $(DATA) --peers-python $(TORCH)/bin/python

bench-tasks: $(VENV)/installed $(TORCH)/installed
	$(BIN)/python benchmarks/tasks.py $(DATA) --peers-python $(TORCH)/bin/python

# Stores PyTorch's numbers in tests/pytorch, so that the tests need no PyTorch.
record: $(TORCH)/installed
	$(TORCH)/bin/python tests/pytorch/record.py

bench-padding bench-scaling bench-stages: bench-%: $(VENV)/installed
	$(BIN)/python benchmarks/$*.py $(DATA)

parity: $(VENV)/installed
	$(BIN)/python benchmarks/parity.py $(DATA)

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --editable ".[dev]"
	touch $@

# The package alone, as a user gets it.
$(PLAIN)/installed: pyproject.toml
	@echo "Installing tensorpiece and TensorFlow into $(PLAIN). This happens once."
	@$(PYTHON) -m venv $(PLAIN)
	@$(PLAIN)/bin/pip install --quiet --disable-pip-version-check --no-compile --editable .
	@touch $@

# transformers can't share an environment with tokenizers 1.0.
$(PEERS)/installed: Makefile
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install "tokenizers==1.0.*" tokie tiktoken numpy
	touch $@

$(TORCH)/installed:
	$(PYTHON) -m venv $(TORCH)
	$(TORCH)/bin/pip install "torch==2.13.0" "transformers>=5.27,<6" "sentence-transformers>=6.3,<7" onnxruntime
	touch $@
