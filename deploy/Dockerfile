# From the repository's root: make build && docker build -f deploy/Dockerfile -t panacea .
# It has no CA bundle: mount /etc/ssl/certs for webhooks to https addresses.
FROM scratch AS nothing
WORKDIR /empty

FROM scratch
COPY bin/panacea-controller bin/panacea-agent bin/panaceactl bin/panacea-lab /usr/bin/
COPY LICENSE /
# With no shell, COPY is the only way to create a directory. A new volume inherits its owner.
COPY --from=nothing --chown=65532:65532 /empty /var/lib/panacea-controller
COPY --from=nothing --chown=65532:65532 /empty /var/lib/panacea-agent
COPY --from=nothing --chown=65532:65532 /empty /run/tokens
COPY --from=nothing --chown=65532:65532 /empty /tmp
USER 65532:65532
CMD ["panacea-controller"]
