PYTHON ?= python3
VENV ?= .venv
PYTEST_ARGS ?=

# The extra with the CuPy wheel that suits the driver: cu13, cu12, or none without a driver.
CUDA_MAJOR := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p')
CUDA_EXTRA ?= $(shell [ "0$(CUDA_MAJOR)" -ge 13 ] && echo cu13 || { [ "$(CUDA_MAJOR)" = 12 ] && echo cu12; })
comma := ,

.PHONY: demo docs test

demo: $(VENV)/.has-demo
	$(VENV)/bin/python -m cukern demo

test: $(VENV)/.has-test
	OMP_NUM_THREADS=1 $(VENV)/bin/python -m pytest -n auto --dist worksteal $(PYTEST_ARGS)

docs: $(VENV)/.has-docs
	$(VENV)/bin/python -m sphinx --fail-on-warning --quiet --fresh-env docs build/docs

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

.PRECIOUS: $(VENV)/.has-%
$(VENV)/.has-%: setup.cfg | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable '.[$*$(if $(CUDA_EXTRA),$(comma)$(CUDA_EXTRA))]'
	touch $@
