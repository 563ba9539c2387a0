#cloud-config
# A Debian or Ubuntu VM that joins a site at its first boot, and runs shop.service under its agent.
# Fill in the package's address, the controller's, and a token from `panaceactl token --ttl 30m`.
# Other processes on the VM can read user data, but a token admits one agent only.
write_files:
  - path: /etc/panacea/agent.token
    permissions: "0600"
    content: PASTE-THE-TOKEN
  - path: /etc/panacea/agent.yaml
    content: |
      controller: controller.example.com
      token_file: agent.token
      instances:
        - pool: shop
          port: 9000
          systemd: {unit: shop.service}
# Not into /run: on a small VM the package would fill it, and systemd would refuse to reload.
runcmd:
  - [curl, --fail, --location, --retry, "5", --output, /root/panacea.deb, "https://packages.example.com/panacea.deb"]
  - [dpkg, --install, /root/panacea.deb]
  - [systemctl, enable, --now, panacea-agent]
