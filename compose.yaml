# `docker compose up` gives a demo workspace. See docs/docker.md.
name: relaylab

x-relaylab: &relaylab
  image: ${RELAYLAB_IMAGE:-relaylab:local}
  pull_policy: never
  init: true # agents leave orphans, which something must reap
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  restart: on-failure
  networks: [lab]

x-variables: &variables
  RELAYLAB_PORT: ${RELAYLAB_PORT:-8787}
  RELAY_BASE_URL: http://emulator:8787
  no_proxy: emulator # Docker may be set up to give every container a proxy

x-check: &check
  interval: 2s
  timeout: 5s
  start_period: 60s

x-client: &client
  <<: *relaylab
  environment: *variables
  depends_on:
    emulator: { condition: service_healthy }

x-node: &node
  <<: *client
  entrypoint: [demo-node]
  stop_grace_period: 35s # handlers have 30 s to finish
  tmpfs: [/tmp, "/data/nodes:uid=10001,mode=700"] # what `node status` reads is about this container alone
  healthcheck:
    <<: *check
    test: 'grep -qs ''"connected": true'' /data/nodes/*.json'

services:
  emulator:
    <<: *relaylab
    build:
      context: .
      dockerfile: docker/Dockerfile
      args: [BASE_IMAGE, PIP_INDEX_URL]
    environment:
      RELAYLAB_PORT: ${RELAYLAB_PORT:-8787}
      BROKER_EMULATOR_ALLOW_HOSTS: emulator
    ports: ["127.0.0.1:${RELAYLAB_PORT:-8787}:8787"]
    networks: [lab, default]
    volumes: [emulator:/data]

  # Hands out keys, starts the Bridge's agent, and prints the dashboard link.
  admin:
    <<: *relaylab
    command: [python, /opt/relaylab/demo/admin.py]
    environment: *variables
    depends_on: [emulator]
    volumes: [emulator:/data:ro, node-key:/keys/node, bridge-code:/keys/bridge]
    healthcheck:
      <<: *check
      test: [CMD, test, -e, /tmp/ready]

  builder:
    <<: *node
    command: [--config, /opt/relaylab/demo/nodes/builder.py]
    volumes: [builder:/data, node-key:/keys/node:ro]

  librarian:
    <<: *node
    command: [--config, /opt/relaylab/demo/nodes/librarian.py]
    volumes: [librarian:/data, node-key:/keys/node:ro]

  bridge:
    <<: *client
    command: [python, /opt/relaylab/demo/machine.py]
    stop_grace_period: 30s # agents have 20 s to stop
    volumes: [bridge:/data, bridge-code:/keys/bridge:ro]
    healthcheck:
      <<: *check
      test: 'grep -qs ''"connection": *"connected"'' /data/.config/crewx/bridge/daemon.json'

  # docker compose run --rm -v "$PWD/my_node.py:/node/agent-relay.py:ro" node
  node:
    <<: *node
    profiles: [own]
    working_dir: /node
    networks: [default]
    volumes: [own-nodes:/data, node-key:/keys/node:ro]

networks:
  lab:
    internal: true

volumes:
  emulator:
  builder:
  librarian:
  bridge:
  own-nodes:
  node-key:
  bridge-code:
