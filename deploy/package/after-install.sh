#!/bin/sh
set -e
systemd-sysusers panacea.conf
[ -d /var/lib/panacea-controller ] || install -d -o panacea -g panacea -m 700 /var/lib/panacea-controller

[ -d /run/systemd/system ] || exit 0
systemctl daemon-reload
# Services outlive their agent, and the controller hands its connections to the new binary.
systemctl try-restart panacea-agent.service
if systemctl is-active --quiet panacea-controller.service; then
	systemctl kill --kill-who=main --signal=USR2 panacea-controller.service
fi
