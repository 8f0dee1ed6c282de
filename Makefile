# Needs Python 3.11 or later. Each target makes its own virtual environment.
#
#   make demo  PORT=8001
#   make test  ARGS='-m "not slow"'  DATABASE_URL=postgres://...  TEST_VARIANT=naive
#   make test  VENV=.venv-mysql  WITH='mysqlclient Django==5.2.*'
#   make test  VENV=.venv-lowest  LOWEST=1
#   make bench ARGS='burst --quick'

PYTHON ?= python3
VENV ?= .venv-dev
PORT ?= 8000

UV_OPTIONS = --quiet --system-certs --python $(VENV)
# With LOWEST, what users install is held at its floor. The tools that test it are not.
FLOORS = --resolution lowest-direct --no-deps $(addprefix --extra=,postgres celery tasks holidays prometheus demo)

.PHONY: demo test lint messages bench venv

demo: .venv-demo/installed
	@exec .venv-demo/bin/python manage.py demo --port $(PORT)

test: venv
	$(VENV)/bin/python -m pytest $(ARGS)

lint: venv
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

messages: venv
	@$(VENV)/bin/python -m tests.support.catalogs

bench: venv
	@$(VENV)/bin/python -m benchmarks $(ARGS)

venv: $(VENV)/installed

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/python -m pip install --quiet --editable '.[demo,postgres]'
	@touch $@

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet uv
	$(if $(LOWEST),$(VENV)/bin/uv pip compile $(UV_OPTIONS) $(FLOORS) pyproject.toml > $(VENV)/floors.txt)
	$(VENV)/bin/uv pip install $(UV_OPTIONS) $(if $(LOWEST),--constraints $(VENV)/floors.txt) \
		--editable '.[test,lint]' $(foreach package,$(WITH),'$(package)')
	$(if $(WITHOUT),$(VENV)/bin/uv pip uninstall $(UV_OPTIONS) $(WITHOUT))
	@touch $@
