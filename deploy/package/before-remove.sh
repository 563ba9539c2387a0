#!/bin/sh
set -e
# dpkg says "remove", and rpm says how many versions will be left. Configs and data stay.
if [ "$1" = remove ] || [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
	systemctl disable --now panacea-agent.service panacea-controller.service
fi
