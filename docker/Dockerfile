# Any image with Python 3.11 or later, its venv module and glibc. It builds with or without BuildKit.
ARG BASE_IMAGE=python:3.13-slim

FROM ${BASE_IMAGE} AS dependencies
ARG PIP_INDEX_URL
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_CONSTRAINT=/src/constraints.txt
WORKDIR /src
COPY docker/wheelhouse /wheelhouse
COPY docker/requirements.py docker/
COPY pyproject.toml constraints.txt ./
# With a wheelhouse no index is asked, so that a missing wheel fails at once rather than after time-outs.
RUN if ls /wheelhouse/*.whl >/dev/null 2>&1; then \
        printf '[global]\nno-index = true\nfind-links = /wheelhouse\n' >/etc/pip.conf; \
    fi \
    && python3 -m venv /opt/relaylab \
    && python3 docker/requirements.py >requirements.txt \
    && /opt/relaylab/bin/pip install --quiet --requirement requirements.txt

FROM dependencies AS package
COPY . .
RUN /opt/relaylab/bin/pip install --quiet --no-deps --root /package . \
    && cp -R docker/demo docker/health.py /package/opt/relaylab/ \
    && chmod -R a+rX /package

FROM ${BASE_IMAGE}
# The official images come without bytecode, and our user cannot write it, so each start would compile it again.
# A new volume takes the owner of the folder that it is mounted on.
RUN python3 -m compileall -q -x '/(tests?|site-packages|lib2to3|idlelib)/' "$(python3 -c 'import os; print(os.path.dirname(os.__file__))')" \
    && useradd --uid 10001 --user-group --no-log-init --home-dir /data relaylab \
    && install -d -o relaylab -g relaylab -m 700 /data /keys/node /keys/bridge /keys/replica /keys/database
COPY --from=dependencies /opt/relaylab /opt/relaylab
COPY --from=package /package/opt/relaylab /opt/relaylab
ENV PATH=/opt/relaylab/bin:/opt/relaylab/demo/bin:$PATH PYTHONUNBUFFERED=1 RELAYLAB_HOME=/data BROKER_EMULATOR_HOST=0.0.0.0
USER 10001:10001
WORKDIR /data
EXPOSE 8787
HEALTHCHECK --interval=2s --timeout=5s --start-period=60s CMD ["python", "-IS", "/opt/relaylab/health.py"]
CMD ["broker-emulator", "serve"]
