# See docs/docker.md. The base image is the Dockerfile's own, unless `make docker-base` has made a stand-in.
STAND_IN := relaylab-base:stand-in
OFFICIAL_BASE = $(shell sed -n 's/^ARG BASE_IMAGE=//p' docker/Dockerfile)
BASE_IMAGE ?= $(if $(shell docker images --quiet $(STAND_IN) 2>/dev/null),$(STAND_IN),$(OFFICIAL_BASE))
RELAYLAB_IMAGE ?= relaylab:local

.PHONY: docker-base docker-wheelhouse docker-image test-docker test-linux-supervisor

docker-base:
	docker/stand-in-base $(STAND_IN) python3,python3-venv,ca-certificates

docker-wheelhouse: | $(BIN)/python
	$(BIN)/python docker/fill_wheelhouse.py $(BASE_IMAGE)

# With a wheelhouse the build needs no network, so it gets none.
docker-image:
	docker build --force-rm --file docker/Dockerfile --tag $(RELAYLAB_IMAGE) --build-arg BASE_IMAGE=$(BASE_IMAGE) \
		$(if $(shell ls docker/wheelhouse),--network none,--build-arg PIP_INDEX_URL) .

test-docker: .venv/.dev docker-image
	RELAYLAB_IMAGE=$(RELAYLAB_IMAGE) BASE_IMAGE=$(BASE_IMAGE) $(BIN)/pytest -n 2 --dist loadfile tests/docker

test-linux-supervisor: | $(BIN)/python
	$(BIN)/python docker/supervisor_suite.py $(BASE_IMAGE) $(ARGS)
