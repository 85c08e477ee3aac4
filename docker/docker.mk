# See docs/docker.md. The base image is the Dockerfile's own, unless `make docker-base` has made a stand-in.
STAND_IN := relaylab-base:stand-in
POSTGRES_STAND_IN := relaylab-postgres:stand-in
if_present = $(if $(shell docker images --quiet $(1) 2>/dev/null),$(1))
BASE_IMAGE ?= $(or $(call if_present,$(STAND_IN)),$(shell sed -n 's/^ARG BASE_IMAGE=//p' docker/Dockerfile))
POSTGRES_IMAGE ?= $(call if_present,$(POSTGRES_STAND_IN))
RELAYLAB_IMAGE ?= relaylab:local

.PHONY: docker-base docker-postgres docker-wheelhouse docker-image test-docker test-linux-supervisor

docker-base:
	docker/stand-in-base $(STAND_IN) python3,python3-venv,ca-certificates

docker-postgres:
	docker/stand-in-base $(POSTGRES_STAND_IN)-files postgresql
	docker build --quiet --force-rm --network none --tag $(POSTGRES_STAND_IN) \
		--build-arg BASE_IMAGE=$(POSTGRES_STAND_IN)-files - <docker/stand-in-postgres.Dockerfile
	docker rmi $(POSTGRES_STAND_IN)-files

docker-wheelhouse: | $(BIN)/python
	$(BIN)/python docker/fill_wheelhouse.py $(BASE_IMAGE)

# With a wheelhouse the build needs no network, so it gets none.
docker-image:
	docker build --force-rm --file docker/Dockerfile --tag $(RELAYLAB_IMAGE) --build-arg BASE_IMAGE=$(BASE_IMAGE) \
		$(if $(shell ls docker/wheelhouse),--network none,--build-arg PIP_INDEX_URL) .

test-docker: .venv/.dev docker-image
	RELAYLAB_IMAGE=$(RELAYLAB_IMAGE) BASE_IMAGE=$(BASE_IMAGE) POSTGRES_IMAGE=$(POSTGRES_IMAGE) \
		$(BIN)/pytest -n 2 --dist loadfile tests/docker

test-linux-supervisor: | $(BIN)/python
	$(BIN)/python docker/supervisor_suite.py $(BASE_IMAGE) $(ARGS)
