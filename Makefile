PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PLAIN := .venv-demo
PEERS := .venv-peers
TORCH := .venv-torch
COMPAT := .venv-compat
BENCH := .venv-bench
DOCS := .venv-docs
TF4 := .venv-tf4
PYTEST := pytest -n 2 --dist worksteal
# Many tests start a new process, which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-compat lint docs notebooks record record-tensorflow parity
.PHONY: bench bench-models bench-generation bench-padding bench-huge_texts
.PHONY: bench-own_model bench-exports bench-runtimes

demo: $(PLAIN)/installed
	@$(PLAIN)/bin/python examples/train_classifier.py $(DATA)

test: $(VENV)/installed
	$(BIN)/$(PYTEST) -m "not slow and not keras_hub"

# TensorFlow keeps every graph that a process has run, so these run in three parts, each in new processes.
TOKENIZING := tests/tokenizer tests/batching
TRAINING := tests/tasks
test-slow: $(VENV)/installed
	$(BIN)/$(PYTEST) -m "slow and not keras_hub" $(TOKENIZING)
	$(BIN)/$(PYTEST) -m "slow and not keras_hub" $(TRAINING)
	$(BIN)/$(PYTEST) -m "slow and not keras_hub" $(addprefix --ignore=,$(TOKENIZING) $(TRAINING))

# BertEncoder, saving and exporting on the oldest TensorFlow, and on Keras 3.15, which keras-hub needs.
test-compat: $(COMPAT)/installed $(VENV)/installed
	NEWEST_PYTHON=$(abspath $(BIN))/python $(COMPAT)/bin/$(PYTEST) -m "keras_hub or any_keras" --ignore=tests/test_portable.py

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Builds the manual into site/. A broken link fails it.
docs: $(DOCS)/installed
	PATH="$(abspath $(DOCS))/bin:$$PATH" mkdocs build --strict

# Runs every notebook, two at a time, and the long ones first. With SAVE=1 it also stores the new outputs.
notebooks: $(VENV)/installed
	ls -r notebooks/*.ipynb | PATH="$(abspath $(BIN)):$$PATH" \
		xargs -n 1 -P 2 jupyter execute --timeout 900 $(if $(SAVE),--inplace)

# It has keras-hub among its peers, so it has an environment of its own.
bench: $(BENCH)/installed $(PEERS)/installed
	$(BENCH)/bin/python benchmarks/speed.py $(DATA) --peers-python $(PEERS)/bin/python

bench-models bench-generation: bench-%: $(VENV)/installed $(TORCH)/installed
	$(BIN)/python benchmarks/$*.py $(DATA) --peers-python $(TORCH)/bin/python

# Stores PyTorch's numbers in tests/pytorch, so that the tests need no PyTorch.
record: $(TORCH)/installed
	$(TORCH)/bin/python tests/pytorch/record.py

# Stores checkpoints of transformers 4's TensorFlow classes, and their logits, in tests/transformers4.
record-tensorflow: $(TF4)/installed
	$(TF4)/bin/python tests/transformers4/record.py
	PYTHONPATH=$(TF4)/early $(TF4)/bin/python tests/transformers4/record.py

bench-padding bench-huge_texts bench-own_model bench-exports bench-runtimes: bench-%: $(VENV)/installed
	$(BIN)/python benchmarks/$*.py $(DATA)

parity: $(VENV)/installed
	$(BIN)/python benchmarks/parity.py $(DATA)

# The tests read only this package's tokenizer files. Installing it would hold NumPy below what users get.
unpack_mistral = $(1)/bin/pip install --no-deps --upgrade --target $(1)/mistral-common "mistral-common>=1.8,<2"

# Serving's message classes check the warm-up records. Its package would replace TensorFlow with an older one.
$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --editable ".[dev]"
	$(BIN)/pip install --no-deps tensorflow-serving-api
	$(call unpack_mistral,$(VENV))
	touch $@

$(COMPAT)/installed: pyproject.toml
	$(PYTHON) -m venv $(COMPAT)
	$(COMPAT)/bin/pip install --editable ".[encoder,test]" "tensorflow==2.20.*"
	$(call unpack_mistral,$(COMPAT))
	touch $@

$(BENCH)/installed: pyproject.toml
	$(PYTHON) -m venv $(BENCH)
	$(BENCH)/bin/pip install --editable ".[encoder]" matplotlib
	$(call unpack_mistral,$(BENCH))
	touch $@

# The package alone, as a user gets it.
$(PLAIN)/installed: pyproject.toml
	@echo "Installing tensorpiece and TensorFlow into $(PLAIN). This happens once."
	@$(PYTHON) -m venv $(PLAIN)
	@$(PLAIN)/bin/pip install --quiet --disable-pip-version-check --no-compile --editable .
	@touch $@

# The reference is read from the source, so this needs the `docs` extra and not the package.
$(DOCS)/installed: pyproject.toml
	$(PYTHON) -m venv $(DOCS)
	$(DOCS)/bin/python -c 'import tomllib; print(*tomllib.load(open("$<", "rb"))["project"]["optional-dependencies"]["docs"], sep="\n")' > $(DOCS)/requirements.txt
	$(DOCS)/bin/pip install --requirement $(DOCS)/requirements.txt
	touch $@

# transformers can't share an environment with tokenizers 1.0.
$(PEERS)/installed: Makefile
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install "tokenizers==1.0.*" tokie tiktoken numpy huggingface-hub
	touch $@

$(TORCH)/installed:
	$(PYTHON) -m venv $(TORCH)
	$(TORCH)/bin/pip install "torch==2.13.0" "transformers>=5.27,<6" "sentence-transformers>=6.3,<7"
	$(TORCH)/bin/pip install onnxruntime peft ctranslate2 sentencepiece
	touch $@

# TensorFlow 2.15 needs Python 3.11. transformers 4.5 asks for a tokenizers that has no wheel for it, and the
# recording tokenizes nothing, so its check of versions is switched off.
$(TF4)/installed:
	$(PYTHON) -m venv $(TF4)
	$(TF4)/bin/pip install "tensorflow-cpu==2.15.*" "transformers==4.46.*"
	$(TF4)/bin/pip install --no-deps --target $(TF4)/early "transformers==4.5.1" sacremoses joblib click
	sed -i 's/require_version_core(deps\[pkg\])/pass/' $(TF4)/early/transformers/dependency_versions_check.py
	touch $@
