# `make package` fills in the variables.
name: panacea
arch: ${ARCH}
version: ${PACKAGE_VERSION}
version_schema: none
release: "1"
section: admin
maintainer: The Panacea authors
license: Apache-2.0
description: Forecasts when services will fail from ageing, and restarts them with no request lost
depends: [systemd]
contents:
  - {src: deploy/systemd/sysusers.conf, dst: /usr/lib/sysusers.d/panacea.conf, file_info: {mode: 0644}}
  - {src: "${STAGE}/bin/*", dst: /usr/bin/, expand: true}
  - {src: deploy/systemd/*.service, dst: /usr/lib/systemd/system/, file_info: {mode: 0644}}
  - {src: deploy/prometheus/alerts.yaml, dst: /usr/share/panacea/prometheus/alerts.yaml, file_info: {mode: 0644}}
  - {src: deploy/grafana/panacea.json, dst: /usr/share/panacea/grafana/panacea.json, file_info: {mode: 0644}}
  - {src: "${STAGE}/completion/bash", dst: /usr/share/bash-completion/completions/panaceactl, expand: true}
  - {src: "${STAGE}/doc", dst: /usr/share/doc/panacea, type: tree, expand: true}
  - {dst: /etc/panacea, type: dir}
scripts:
  postinstall: deploy/package/after-install.sh
  preremove: deploy/package/before-remove.sh
