# Each target sets up what it needs in .venv. Only Python 3.11+ and make must be there already.
PYTHON ?= python3
MAMBA ?= micromamba
BIN := .venv/bin
PROTO := proto/rollcast_proto/v1/rollcast.proto proto/rollcast_proto/unity/player.proto
# What actors in the field rely on. It is a file, so that a shallow clone has it too.
BASELINE := proto/baseline.binpb
JAVASCRIPT := examples/javascript
# Each test goes to the next free worker, unless it shares a server with others (`xdist_group`).
# Tests often wait for their processes, so three workers suit two cores.
WORKERS ?= 3
PYTEST = pytest --numprocesses $(WORKERS) --dist loadgroup $(ARGS)
# Installs into the target's own environment. With UV=uv, that is several times faster.
INSTALL = $(if $(UV),$(UV) pip install --python $(@D)/bin/python,$(@D)/bin/python -m pip install) --quiet
NEW_VENV = $(PYTHON) -m venv --clear $(if $(UV),--without-pip) $(@D)

# Generated code refuses a protobuf runtime older than its generator, so this is the oldest that
# pyproject.toml allows. It has its own environment, because it needs that old runtime.
GENERATOR := grpcio-tools==1.66.2
PROTOC := .venv-proto/bin/python -m grpc_tools.protoc -Iproto $(PROTO)

.PHONY: demo test test-oldest test-newest tools lint format proto proto-check proto-baseline settings dashboards
.PHONY: benchmark gpu learning scale agents fleet suite retention off_policy games population curiosity imitation tracking soak fuzz installs clean types types-win32 types-darwin

demo: .venv/.installed
	$(BIN)/rollcast train --env CartPole-v1 --stop-at 475

test: .venv/.dev
	$(BIN)/$(PYTEST)

# The tests with the lowest versions that are supported, and with the newest that PYTHON can have.
test-oldest: CONSTRAINTS := --constraint tests/support/requirements/oldest.txt
# The `ecosystem` extra needs numpy 2, so `test-oldest` skips its tests.
test-newest: EXTRAS := ,ecosystem
test-oldest test-newest: test-%:
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --upgrade --upgrade-strategy eager $(CONSTRAINTS) --editable '.[dev$(EXTRAS)]'
	.venv-$*/bin/$(PYTEST)

# The real programs that some tests start. Those tests are skipped without them.
tools: .tools/.installed .tools/.prometheus $(JAVASCRIPT)/node_modules/.installed
tools: .venv-mlagents/.installed .venv-flatland/.installed

lint: .venv/.dev types proto-check types-win32 types-darwin
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/buf lint proto
	$(BIN)/buf format --diff --exit-code proto
	$(BIN)/buf breaking proto --against $(BASELINE)

types: .venv/.dev
	$(BIN)/mypy

types-win32 types-darwin: types-%: .venv/.dev
	$(BIN)/mypy --platform $* --cache-dir .mypy_cache/$* -p rollcast_actor -p rollcast_common

format: .venv/.dev
	$(BIN)/ruff check --fix --exit-zero .
	$(BIN)/ruff format .
	$(BIN)/buf format --write proto

proto: .venv-proto/.installed
	$(PROTOC) --python_out=proto --pyi_out=proto

proto-check: .venv-proto/.installed
	rm -rf .venv-proto/fresh && mkdir .venv-proto/fresh
	$(PROTOC) --python_out=.venv-proto/fresh --pyi_out=.venv-proto/fresh
	@for file in .venv-proto/fresh/rollcast_proto/*/*; do \
		cmp $$file proto/$${file#.venv-proto/fresh/} || { echo "Stale code: run 'make proto'."; exit 1; }; \
	done

# Puts what was added to the protocol under guard. It refuses to bless a break.
proto-baseline: .venv/.dev
	$(BIN)/buf breaking proto --against $(BASELINE)
	$(BIN)/buf build proto --exclude-source-info --output $(BASELINE)

settings: .venv/.installed
	$(BIN)/python docs/settings.py > docs/settings.md

dashboards:
	$(PYTHON) deploy/grafana/generate.py

benchmark: .venv/.benchmarks .venv-peers/.installed
	$(BIN)/python benchmarks/speed.py $(ARGS)

gpu: .venv/.benchmarks
	$(BIN)/python benchmarks/gpu.py $(ARGS)

learning scale agents fleet suite retention off_policy games population curiosity imitation tracking: .venv/.benchmarks
	$(BIN)/python benchmarks/$@.py $(ARGS)

soak: .venv/.benchmarks .tools/.installed
	$(BIN)/python benchmarks/soak.py $(ARGS)

fuzz: .venv/.dev
	$(BIN)/python benchmarks/fuzz.py $(ARGS)

installs:
	PYTHON=$(PYTHON) tests/deploy/installs.sh

clean:
	rm -rf .venv .venv-* .tools $(JAVASCRIPT)/node_modules

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Rollcast needs Python 3.11+. Name one with PYTHON=.")'
	$(PYTHON) -m venv .venv

# Always with pip, whose settings may name a build of torch without CUDA's gigabytes.
.venv/.torch: constraints.txt | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --no-deps --constraint $< torch
	touch $@

.venv/.installed: pyproject.toml .venv/.torch
	$(INSTALL) --constraint constraints.txt --editable .
	touch $@

.venv/.dev .venv/.benchmarks: .venv/.%: pyproject.toml .venv/.torch
	$(INSTALL) --constraint constraints.txt --editable '.[$*,ecosystem]'
	touch .venv/.installed $@

.tools/.installed: tests/support/requirements/tools.txt
	@command -v $(MAMBA) >/dev/null || { echo "This needs micromamba, or MAMBA=conda."; exit 1; }
	rm -rf .tools
	$(MAMBA) create --yes --quiet --prefix ./.tools --override-channels --channel conda-forge --file $<
	touch $@

.tools/.prometheus: tests/support/get_prometheus.sh .tools/.installed
	$< .tools/bin
	touch $@

$(JAVASCRIPT)/node_modules/.installed: $(JAVASCRIPT)/package-lock.json | .tools/.installed
	cd $(JAVASCRIPT) && PATH="$(CURDIR)/.tools/bin:$$PATH" npm ci --ignore-scripts --no-audit --no-fund
	touch $@

# Unity's own package runs only on Python 3.10. It waits its turn for micromamba's cache.
.venv-mlagents/.installed: tests/support/requirements/mlagents.txt | .tools/.installed
	rm -rf .venv-mlagents
	$(MAMBA) create --yes --quiet --prefix ./.venv-mlagents --override-channels --channel conda-forge python=3.10.12 pip
	$(INSTALL) --no-deps --no-compile --requirement $<
	touch $@

# Flatland needs numpy 1, so its tests have the slim actor in an environment of their own.
.venv-flatland/.installed: tests/support/requirements/flatland.txt actor/pyproject.toml constraints.txt
	$(NEW_VENV)
	grep -v '^numpy=' constraints.txt > .venv-flatland/constraints.txt
	$(INSTALL) --no-compile --constraint .venv-flatland/constraints.txt --requirement $< ./actor
	$(INSTALL) --no-compile --no-deps flatland-rl==4.3.0
	touch $@

# PufferLib needs a C++ compiler. NO_OCEAN keeps its setup.py from downloading libraries for its own
# games. That leaves one of its names undefined, which the .pth file supplies. The short PATH hides
# any nvcc, with which it would build for CUDA.
.venv-peers/.installed: benchmarks/peers.txt constraints.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --no-deps --constraint constraints.txt torch
	$(INSTALL) --requirement $<
	echo 'import builtins; builtins.c_extension_paths = []' > $$(echo $(@D)/lib/*/site-packages)/no_ocean.pth
	PATH="$(CURDIR)/$(@D)/bin:/usr/bin:/bin" NO_OCEAN=1 $(@D)/bin/pip install --quiet --no-deps --no-build-isolation pufferlib==3.0.0
	touch $@

.venv-proto/.installed: Makefile
	$(NEW_VENV)
	$(INSTALL) $(GENERATOR)
	touch $@
