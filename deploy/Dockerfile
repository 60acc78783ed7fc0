# From the repository's root: docker build -f deploy/Dockerfile --target agent|byzantine|orchestrator .

# Any Debian-like image whose python3 is 3.14, with venv.
ARG GTPD_BASE_IMAGE=python:3.14-slim-trixie

FROM ${GTPD_BASE_IMAGE} AS builder
RUN python3 -m venv /opt/gtpd
ENV PATH=/opt/gtpd/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY deploy/docker/wheels /wheels
COPY pyproject.toml constraints.txt deploy/docker/install.sh ./

FROM builder AS orchestrator-libraries
RUN sh install.sh orchestrator-libraries

FROM builder AS agent-libraries
ARG GTPD_TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN sh install.sh agent-libraries

# Apart from the libraries, so that a change to the code rebuilds a megabyte and not a gigabyte.
FROM builder AS code
COPY README.md deploy/docker/probe.py ./
COPY agent agent
COPY orchestrator orchestrator
COPY lab lab
RUN sh install.sh code

FROM ${GTPD_BASE_IMAGE} AS runtime
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home gtpd \
    && install -d -o gtpd -g gtpd -m 0700 /state
ENV PATH=/opt/gtpd/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
# By number, which Kubernetes needs to tell that it is not root.
USER 10001:10001
WORKDIR /state
HEALTHCHECK --interval=30s --timeout=20s --start-period=10m CMD ["python", "/opt/gtpd/probe.py", "127.0.0.1:7001"]
ENTRYPOINT ["gtpd"]
CMD ["--help"]

FROM runtime AS orchestrator
COPY --from=orchestrator-libraries /opt/gtpd /opt/gtpd
COPY --from=code /code/orchestrator/opt/gtpd /opt/gtpd

FROM runtime AS learner
COPY --from=agent-libraries /opt/gtpd /opt/gtpd

FROM learner AS byzantine
COPY --from=code /code/byzantine/opt/gtpd /opt/gtpd

# Last, so that it is what a build with no --target makes.
FROM learner AS agent
COPY --from=code /code/agent/opt/gtpd /opt/gtpd
