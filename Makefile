PYTHON ?= python3
EXTRAS ?=
ARGS ?=
PORT ?= 8000

BIN := .venv/bin
comma := ,
space := $() $()

.PHONY: serve cluster test test-image lint bench bench-peers pins

serve: install
	$(BIN)/opwire serve $(ARGS)

cluster: install
	docker/cluster.sh $(BIN)/opwire $(PORT) $(ARGS)

# Tests start hundreds of processes, which PYTHONDONTWRITEBYTECODE would make compile the source.
test: install-test
	$(BIN)/python -m compileall -q core kernels client checker service cli
	$(BIN)/pytest --numprocesses=2 $(ARGS)

test-image: install-test
	$(BIN)/pytest tests/docker/image.py $(ARGS)

lint: install-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install-bench
	$(BIN)/python -m benchmarks $(ARGS)

bench-peers: install-bench $(addprefix .peers/,mlserver/installed kserve/installed litserve/installed)
	$(BIN)/python -m benchmarks peers $(ARGS)

# The versions that the images install. The GPU's are held to the CPU's.
PIN := $(BIN)/uv pip compile --quiet --upgrade --no-header --no-annotate \
	--python-version 3.11 --python-platform linux
pins: install-pins
	echo hatchling | $(PIN) - --output-file docker/pins/build.txt
	$(PIN) pyproject.toml --output-file docker/pins/cpu.txt
	for extra in cuda12 cuda13; do \
		$(PIN) pyproject.toml --extra $$extra --constraints docker/pins/cpu.txt \
			--output-file docker/pins/$$extra.txt || exit; \
	done

.peers/%/installed:
	$(PYTHON) -m venv .peers/$*
	.peers/$*/bin/pip install $* numpy
	@touch $@

# A stamp for each set of extras, so that pip runs again only when pyproject.toml changes.
.PHONY: install
install: .venv/with-base $(addprefix .venv/with-,$(subst $(comma),$(space),$(EXTRAS)))

install-%: install .venv/with-%
	@:

.PRECIOUS: .venv/with-%
.venv/with-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.$(if $(filter base,$*),,[$*])'
	@touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
