# The program, from the Debian package in dist/. See docs/kubernetes.md.
# The base must be the release of Debian or Ubuntu on which the package was built.
ARG BASE=debian:12-slim
FROM ${BASE}

COPY dist/sluice_*.deb /tmp/
# A bucket's certificate is checked against ca-certificates.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive \
    apt-get install --yes --no-install-recommends ca-certificates /tmp/sluice_*.deb \
 && useradd --uid 10001 --home-dir /var/lib/sluice --create-home --skel /dev/null sluice \
 && rm -rf /tmp/sluice_*.deb /var/lib/apt/lists/* /var/cache/apt/archives/*.deb

# Kubernetes can verify runAsNonRoot only for a numeric user.
USER 10001:10001
WORKDIR /var/lib/sluice
# With no shell around it, the program is PID 1 and gets the SIGTERM.
ENTRYPOINT ["sluice"]
CMD ["--help"]
