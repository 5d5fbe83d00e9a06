# Profiles a process in another container; see docs/containers.md.
#   docker build -f docker/sidecar.Dockerfile -t gdbprof .
ARG BASE=debian:12-slim

# Only this stage has the compiler, which pip needs to build the capture library.
FROM ${BASE} AS build

# Debian keeps one version of a package in each release, so a pin would only break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev python3 python3-venv \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml setup.py README.md /src/
COPY gdbprof /src/gdbprof
COPY gdb_scripts /src/gdb_scripts
COPY layouts /src/layouts
RUN python3 -m venv /opt/gdbprof \
    && /opt/gdbprof/bin/pip install --no-cache-dir /src \
    && /opt/gdbprof/bin/python -I -c \
        "from gdbprof.engines.capture import library; assert library.load()"

FROM ${BASE}

# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends gdb procps python3 \
    && rm -rf /var/lib/apt/lists/*

COPY --from=build /opt/gdbprof /opt/gdbprof
RUN ln -s /opt/gdbprof/bin/gdbprof /usr/local/bin/gdbprof \
    && gdbprof --version

WORKDIR /profiles
ENTRYPOINT ["gdbprof"]
CMD ["--help"]
