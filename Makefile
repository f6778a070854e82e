PYTHON_VERSION := $(shell cat .python-version)
# Expands to the interpreter's path if it has the required version, and to nothing otherwise.
check_interpreter = $(shell "$(1)" -c 'import sys; "%d.%d" % sys.version_info[:2] == "$(PYTHON_VERSION)" and print(sys.executable)' 2>/dev/null)

# The active virtual environment if it has that version, and otherwise .venv.
VENV := $(if $(and $(VIRTUAL_ENV),$(call check_interpreter,$(VIRTUAL_ENV)/bin/python)),$(VIRTUAL_ENV),.venv)
PYTHON := $(VENV)/bin/python
VENV_TARGET := $(if $(call check_interpreter,$(PYTHON)),,create-venv)
BASE_PYTHON ?= $(or $(call check_interpreter,python$(PYTHON_VERSION)),$(call check_interpreter,python3),\
	$(call check_interpreter,$(shell pyenv prefix $(PYTHON_VERSION) 2>/dev/null)/bin/python),\
	$(call check_interpreter,$(shell uv python find --system $(PYTHON_VERSION) 2>/dev/null)))
BANK ?= data/sourcebank

# The stamps are named after this checkout, because another may share the environment.
STAMP := $(VENV)/.scenegen-$(firstword $(shell pwd | cksum))
PIP_INSTALL = { $(PYTHON) -m pip --version || $(PYTHON) -m ensurepip; } >/dev/null 2>&1; \
	rm -f $(VENV)/.scenegen-*; $(PYTHON) -m pip install --constraint constraints.txt --editable

.PHONY: install create-venv demo test lint keys sourcebank bench learn

install: $(STAMP)-all

create-venv:
	@test -n "$(call check_interpreter,$(BASE_PYTHON))" || { printf '%s\n' >&2 \
		"scenegen requires Python $(PYTHON_VERSION), and no such interpreter was found. Install it with one of:" \
		"    uv python install $(PYTHON_VERSION)" \
		"    pyenv install $(PYTHON_VERSION)" \
		"    sudo apt install python$(PYTHON_VERSION)-venv    # if your distribution has it" \
		"Then run make again, or name the interpreter: make BASE_PYTHON=/path/to/python$(PYTHON_VERSION)"; exit 1; }
	@if [ -L .venv ] || { [ -n "$$(ls -A .venv 2>/dev/null)" ] && [ ! -f .venv/pyvenv.cfg ]; }; then \
		echo ".venv has no Python $(PYTHON_VERSION), and make did not create it. Move it, and run make again." >&2; exit 1; fi
	@$(if $(VIRTUAL_ENV),echo "The active environment $(VIRTUAL_ENV) has no Python $(PYTHON_VERSION); using .venv.")
	"$(realpath $(call check_interpreter,$(BASE_PYTHON)))" -m venv --clear .venv

# Rendering needs neither torch nor the test tools.
$(STAMP)-core: pyproject.toml constraints.txt $(VENV_TARGET)
	$(PIP_INSTALL) '.[fast]'
	touch $@

$(STAMP)-all: pyproject.toml constraints.txt $(VENV_TARGET)
	$(PIP_INSTALL) '.[fast,said,video,dev]'
	touch $(STAMP)-core $@

demo: $(STAMP)-core
	$(PYTHON) -m scenegen bank build --starter --out data/starter
	$(PYTHON) -m scenegen.run recipes/sourcebank.yaml --bank data/starter --out out/demo.zarr --scenes 256
	$(PYTHON) -m scenegen report out/demo.zarr --out out/report.html

# CORPORA is passed only when it was named: without it, scenegen looks in data/corpora and,
# if there is nothing, builds the starter bank.
sourcebank: $(STAMP)-core
	$(PYTHON) -m scenegen bank build --out "$(BANK)"$(if $(CORPORA), --corpora "$(CORPORA)")$(if $(filter 1,$(COMMERCIAL)), --commercial)$(if $(filter 1,$(REPLACE)), --replace)

test: $(STAMP)-all
	OMP_NUM_THREADS=1 $(PYTHON) -m pytest --numprocesses 2 --dist loadfile tests/

lint: $(STAMP)-all
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy

# The files that are generated from the recipe's models and from docstrings.
keys: $(STAMP)-core
	$(PYTHON) -m scenegen schema > recipes/recipe.schema.json
	$(PYTHON) -m scenegen schema --markdown > docs/keys.md
	$(PYTHON) docs/make_api.py > docs/api.md

bench: $(STAMP)-all
	$(PYTHON) benchmarks/render.py
	$(PYTHON) benchmarks/reverberant.py
	$(PYTHON) benchmarks/separation.py
	$(PYTHON) benchmarks/to_disk.py

learn: $(STAMP)-all
	$(PYTHON) benchmarks/learn.py
