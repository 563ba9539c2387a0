# Three federated sites on one machine, each with a controller, an agent and a leaky service.
#
#   make build && cd deploy/compose && docker compose up --build --detach
#   docker compose exec paris panaceactl status
#   docker compose exec paris panaceactl sites
#   curl http://127.0.0.1:8080/
#   docker compose down --volumes
x-panacea: &panacea
  image: ${PANACEA_IMAGE:-panacea}
  restart: on-failure
  init: true
  cap_drop: [ALL]

services:
  paris:
    <<: *panacea
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    ports: ["127.0.0.1:${PANACEA_PORT:-8080}:8080"]
    volumes: ["./controller.yaml:/etc/panacea/controller.yaml:ro", "paris:/var/lib/panacea-controller", "tokens:/run/tokens"]
  paris-vm:
    <<: *panacea
    command: [panacea-agent]
    environment: {PANACEA_AGENT_CONTROLLER: paris, PANACEA_AGENT_TOKEN_FILE: /run/tokens/paris-vm}
    volumes: ["./agent.yaml:/etc/panacea/agent.yaml:ro", "paris-vm:/var/lib/panacea-agent", "tokens:/run/tokens"]
    depends_on: [paris]

  dublin:
    <<: *panacea
    environment:
      PANACEA_CONTROLLER_SITE: dublin
      PANACEA_CONTROLLER_FEDERATION_JOIN: paris
      PANACEA_CONTROLLER_FEDERATION_TOKEN_FILE: /run/tokens/dublin
    depends_on: [paris]
    volumes: ["./controller.yaml:/etc/panacea/controller.yaml:ro", "dublin:/var/lib/panacea-controller", "tokens:/run/tokens"]
  dublin-vm:
    <<: *panacea
    command: [panacea-agent]
    environment: {PANACEA_AGENT_CONTROLLER: dublin, PANACEA_AGENT_TOKEN_FILE: /run/tokens/dublin-vm}
    volumes: ["./agent.yaml:/etc/panacea/agent.yaml:ro", "dublin-vm:/var/lib/panacea-agent", "tokens:/run/tokens"]
    depends_on: [dublin]

  milan:
    <<: *panacea
    environment:
      PANACEA_CONTROLLER_SITE: milan
      PANACEA_CONTROLLER_FEDERATION_JOIN: paris
      PANACEA_CONTROLLER_FEDERATION_TOKEN_FILE: /run/tokens/milan
    depends_on: [paris]
    volumes: ["./controller.yaml:/etc/panacea/controller.yaml:ro", "milan:/var/lib/panacea-controller", "tokens:/run/tokens"]
  milan-vm:
    <<: *panacea
    command: [panacea-agent]
    environment: {PANACEA_AGENT_CONTROLLER: milan, PANACEA_AGENT_TOKEN_FILE: /run/tokens/milan-vm}
    volumes: ["./agent.yaml:/etc/panacea/agent.yaml:ro", "milan-vm:/var/lib/panacea-agent", "tokens:/run/tokens"]
    depends_on: [milan]

  load:
    <<: *panacea
    command: [panacea-lab, load, "http://paris:8080/", --rate, "30", --duration, 1h]
    depends_on: [paris]

  # Each of these makes one join token, as an operator would, and ends.
  paris-vm-token:
    <<: *panacea
    command: [panaceactl, token, --out, /run/tokens/paris-vm]
    volumes: ["paris:/var/lib/panacea-controller", "tokens:/run/tokens"]
    depends_on: [paris]
    network_mode: none
  dublin-vm-token:
    <<: *panacea
    command: [panaceactl, token, --out, /run/tokens/dublin-vm]
    volumes: ["dublin:/var/lib/panacea-controller", "tokens:/run/tokens"]
    depends_on: [dublin]
    network_mode: none
  milan-vm-token:
    <<: *panacea
    command: [panaceactl, token, --out, /run/tokens/milan-vm]
    volumes: ["milan:/var/lib/panacea-controller", "tokens:/run/tokens"]
    depends_on: [milan]
    network_mode: none
  dublin-token:
    <<: *panacea
    command: [panaceactl, sites, token, --out, /run/tokens/dublin]
    volumes: ["paris:/var/lib/panacea-controller", "tokens:/run/tokens"]
    network_mode: "service:paris"
  milan-token:
    <<: *panacea
    command: [panaceactl, sites, token, --out, /run/tokens/milan]
    volumes: ["paris:/var/lib/panacea-controller", "tokens:/run/tokens"]
    network_mode: "service:paris"

volumes: {paris: {}, dublin: {}, milan: {}, paris-vm: {}, dublin-vm: {}, milan-vm: {}, tokens: {}}
