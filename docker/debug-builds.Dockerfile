# Runs the tests of builds on Debian's debug interpreter and on a Py_TRACE_REFS one.
#   docker build -f docker/debug-builds.Dockerfile -t gdbprof-debug-builds .
#   docker run --rm --cap-add SYS_PTRACE gdbprof-debug-builds
ARG BASE=debian:12-slim
FROM ${BASE}

# Debian keeps one version of a package in each release, so a pin would only break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends debootstrap gcc gdb libc6-dev python3-venv \
        python3.11-dbg \
    && rm -rf /var/lib/apt/lists/*

# Debian 11 is the last with python2.7-dbg. Its packages are unpacked, not installed.
ARG DEBIAN_11_MIRROR=
RUN debootstrap --download-only --variant=minbase --include=python2.7-dbg \
        bullseye /tmp/bullseye ${DEBIAN_11_MIRROR:+"$DEBIAN_11_MIRROR"} \
    && for package in /tmp/bullseye/var/cache/apt/archives/*python2.7*.deb \
            /tmp/bullseye/var/cache/apt/archives/libffi7*.deb; do \
        dpkg-deb --extract "$package" /opt/bullseye; \
    done \
    && cp -a /opt/bullseye/usr/lib/*-linux-gnu/libffi.so.7* /usr/local/lib/ \
    && ldconfig \
    && rm -rf /tmp/bullseye

WORKDIR /src
COPY . .
# hadolint ignore=DL3013
RUN python3 -m venv /opt/gdbprof \
    && /opt/gdbprof/bin/pip install --no-cache-dir --editable . hypothesis pytest pytest-timeout

ENV GDBPROF_TEST_PYTHONS=/usr/bin/python3.11-dbg:/opt/bullseye/usr/bin/python2.7-dbg:/opt/bullseye/usr/bin/python2.7
ENTRYPOINT ["/opt/gdbprof/bin/python", "-m", "pytest"]
CMD ["tests/live/test_any_build.py"]
