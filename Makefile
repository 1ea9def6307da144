PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PLAIN := .venv-demo
NO_TEXT := .venv-no-tf-text
PEERS := .venv-peers
TORCH := .venv-torch
COMPAT := .venv-compat
BENCH := .venv-bench
DOCS := .venv-docs
TF4 := .venv-tf4
PYTEST := pytest -n 2 --dist worksteal
# Chooses the share of each test's slow cases that runs. With an empty value they all do.
SAMPLE ?= $(shell git rev-parse HEAD 2>/dev/null || echo none)
SAMPLED := $(PYTEST) --sample="$(SAMPLE)"
# Many tests start a new process, which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-compat test-no-tf-text test-wheel test-all
.PHONY: lint docs notebooks record record-tensorflow parity
.PHONY: bench bench-models bench-generation bench-training

demo: $(PLAIN)/installed
	@$(PLAIN)/bin/python examples/train_classifier.py $(DATA)

test: $(VENV)/installed
	$(BIN)/$(PYTEST) -m "not slow and not keras_hub"

# TensorFlow keeps every graph that a process has run, so these run in three parts, each in new processes.
TOKENIZING := tests/tokenizer tests/batching
TRAINING := tests/tasks
test-slow: $(VENV)/installed
	$(BIN)/$(SAMPLED) -m "slow and not keras_hub" $(TOKENIZING)
	$(BIN)/$(SAMPLED) -m "slow and not keras_hub" $(TRAINING)
	$(BIN)/$(SAMPLED) -m "slow and not keras_hub" $(addprefix --ignore=,$(TOKENIZING) $(TRAINING))

# BertEncoder, saving and exporting on the oldest TensorFlow, and on Keras 3.15, which keras-hub needs.
test-compat: $(COMPAT)/installed $(VENV)/installed
	NEWEST_PYTHON=$(abspath $(BIN))/python $(COMPAT)/bin/$(SAMPLED) -m "keras_hub or any_keras" --ignore=tests/test_portable.py

# Tokenizing in plain ops, as on Windows. The sample has the quick tests of tokenizers, and a few of the other parts.
ifeq ($(SAMPLE),)
NO_TEXT_TESTS := -m "not keras_hub" tests/tokenizer tests/batching tests/encoder tests/tasks/test_answers.py
else
NO_TEXT_TESTS := -m "not slow" $(addprefix tests/tokenizer/,text test_inputs.py test_options.py test_vocabulary.py)
NO_TEXT_TESTS += tests/batching/test_collation.py::test_seq2seq_equals_the_references_collator
NO_TEXT_TESTS += tests/tasks/test_answers.py::test_a_word_has_the_tag_of_its_first_piece
endif
test-no-tf-text: $(NO_TEXT)/installed
	$(NO_TEXT)/bin/$(PYTEST) $(NO_TEXT_TESTS) tests/test_without_tf_text.py tests/cli/test_cli.py::test_encode

# What a user gets: the wheel, in a new environment of each Python that pyproject.toml allows.
test-wheel:
	$(PYTHON) tests/try_wheel.py

test-all:
	$(MAKE) SAMPLE= test test-slow test-compat test-no-tf-text test-wheel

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

bench-models bench-generation bench-training: bench-%: $(VENV)/installed $(TORCH)/installed
	$(BIN)/python benchmarks/$*.py $(DATA) --peers-python $(TORCH)/bin/python

# Stores PyTorch's numbers in tests/pytorch, so that the tests need no PyTorch.
record: $(TORCH)/installed
	$(TORCH)/bin/python tests/pytorch/record.py

# Stores checkpoints of transformers 4's TensorFlow classes, and their logits, in tests/transformers4.
record-tensorflow: $(TF4)/installed
	$(TF4)/bin/python tests/transformers4/record.py
	PYTHONPATH=$(TF4)/early $(TF4)/bin/python tests/transformers4/record.py

BENCHMARKS := $(addprefix bench-,padding huge_texts own_model exports memory runtimes plain_ops vocabularies)
.PHONY: $(BENCHMARKS)
$(BENCHMARKS): bench-%: $(VENV)/installed
	$(BIN)/python benchmarks/$*.py $(DATA)

parity: $(VENV)/installed
	$(BIN)/python benchmarks/parity.py $(DATA)

# The tests read only this package's tokenizer files. Installing it would hold NumPy below what users get.
unpack_mistral = $(1)/bin/pip install --no-deps --upgrade --target $(1)/mistral-common "mistral-common>=1.8,<2"

# Serving's message classes check the warm-up records. Its package would replace TensorFlow with an older one.
$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --no-compile --editable ".[dev]"
	$(BIN)/pip install --no-deps tensorflow-serving-api
	$(call unpack_mistral,$(VENV))
	touch $@

$(COMPAT)/installed: pyproject.toml
	$(PYTHON) -m venv $(COMPAT)
	$(COMPAT)/bin/pip install --no-compile --editable ".[encoder,test]" "tensorflow==2.20.*"
	$(call unpack_mistral,$(COMPAT))
	touch $@

$(NO_TEXT)/installed: pyproject.toml
	$(PYTHON) -m venv $(NO_TEXT)
	$(NO_TEXT)/bin/pip install --no-compile --editable ".[test]"
	$(NO_TEXT)/bin/pip uninstall --yes tensorflow-text
	$(call unpack_mistral,$(NO_TEXT))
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
