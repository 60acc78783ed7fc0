PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/installed
INSTALLED_DEV := .venv/installed-dev
PROTOC = $(BIN)/python -m grpc_tools.protoc -Iproto proto/gtpd/v1/*.proto
PEERS := .venv-peers
# Two at a time, since many tests mostly wait for real processes.
PYTEST = $(BIN)/pytest -n 2 --dist worksteal --durations 5

.PHONY: demo test chaos heavy bench lint proto proto-check deploy-files deploy-check docker-check wheels

demo: $(INSTALLED)
	rm -rf out/demo
	$(BIN)/gtpd run --out out/demo

test: $(INSTALLED_DEV)
	$(PYTEST)

chaos heavy: $(INSTALLED_DEV)
	$(PYTEST) -m $@

# BENCH='--only aggregators' runs one part, and BENCH=--help lists them.
bench: $(INSTALLED_DEV) $(PEERS)/installed
	$(BIN)/python -m benchmarks --peers $(PEERS)/bin/python $(BENCH)

lint: $(INSTALLED_DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

proto: $(INSTALLED_DEV)
	$(PROTOC) --python_out=agent --pyi_out=agent --grpc_python_out=agent

# Needs Node.js, for buf.
proto-check: proto
	git diff --exit-code agent/gtpd/v1
	npx --yes @bufbuild/buf@1.76.0 lint proto

# ByzFL and ByzPy ask for far more than the benchmarks use.
$(PEERS)/installed: constraints.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet -c constraints.txt torch scipy cloudpickle pyzmq transformers flwr==1.47.0
	$(PEERS)/bin/pip install --quiet --no-deps byzfl==0.0.11 byzpy==0.1.4
	touch $@

deploy-files: $(INSTALLED_DEV)
	$(BIN)/gtpd deploy compose deploy/demo.toml --out .
	$(BIN)/gtpd deploy kubernetes deploy/demo.toml --out deploy/helm/gtpd/demo
	$(BIN)/python -B deploy/grafana/generate.py deploy/grafana/dashboards

# Both need micromamba, and Debian's prometheus. docker-check also needs root, docker.io and debootstrap.
deploy-check docker-check: $(INSTALLED_DEV) .tools/bin/helm
	PATH="$(CURDIR)/.tools/bin:$$PATH" $(BIN)/pytest -m $(@:-check=)

docker-check: wheels

# For building the images without a network. Run it on Linux, with the images' Python version.
# Torch comes first, from the Dockerfile's index: PyPI's own brings gigabytes of CUDA. Where that index is out of
# reach, pip soon turns to any other source that it is configured with.
wheels: GTPD_TORCH_INDEX ?= $(shell sed -n 's/^ARG GTPD_TORCH_INDEX=//p' deploy/Dockerfile)
wheels: DOWNLOAD = $(BIN)/pip download --quiet -c constraints.txt --dest deploy/docker/wheels
wheels: | $(BIN)/pip
	rm -f deploy/docker/wheels/*.whl
	$(DOWNLOAD) --no-deps --retries 1 --timeout 15 --index-url "$(GTPD_TORCH_INDEX)" torch
	$(DOWNLOAD) deploy/docker/wheels/torch-*.whl . hatchling

.tools/bin/helm:
	micromamba create --yes --quiet --prefix "$(CURDIR)/.tools" --override-channels --channel conda-forge \
		kubernetes-helm=4.2 kubernetes-server=1.34 kubernetes-client=1.34 etcd docker-compose=2.40.1

$(BIN)/pip:
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

$(INSTALLED_DEV): pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@ $(INSTALLED)
