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

x-ready: &ready
  <<: *check
  test: [CMD, test, -e, /tmp/ready]

x-replica: &replica
  <<: *relaylab
  profiles: [postgres]
  command: [demo-replica]
  depends_on:
    postgres: { condition: service_healthy }
  networks: [lab, default, database]
  tmpfs: [/tmp, "/data:uid=10001,mode=700"]
  volumes: [replica-keys:/keys/replica:ro, database-key:/keys/database:ro]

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
    healthcheck: *ready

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

  # A second workspace, on two replicas that share PostgreSQL: docker compose --profile postgres up --wait
  replica-keys:
    <<: *relaylab
    profiles: [postgres]
    command: [python, /opt/relaylab/demo/replica_keys.py]
    healthcheck: { disable: true }
    volumes: [replica-keys:/keys/replica, database-key:/keys/database, replica-node-key:/keys/node]

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17}
    profiles: [postgres]
    environment:
      POSTGRES_PASSWORD_FILE: /keys/database/password
    depends_on:
      replica-keys: { condition: service_completed_successfully }
    networks: [database]
    volumes: [postgres:/var/lib/postgresql/data, database-key:/keys/database:ro]
    healthcheck:
      <<: *check
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, postgres]

  replica-a:
    <<: *replica
    environment:
      RELAYLAB_PORT: ${RELAYLAB_PORT_A:-8788}
      BROKER_EMULATOR_ALLOW_HOSTS: replica-a
    ports: ["127.0.0.1:${RELAYLAB_PORT_A:-8788}:8787"]

  replica-b:
    <<: *replica
    environment:
      RELAYLAB_PORT: ${RELAYLAB_PORT_B:-8789}
      BROKER_EMULATOR_ALLOW_HOSTS: replica-b
    ports: ["127.0.0.1:${RELAYLAB_PORT_B:-8789}:8787"]

  replica-node:
    <<: *node
    profiles: [postgres]
    command: [--config, /opt/relaylab/demo/nodes/builder.py]
    environment: { RELAY_BASE_URL: "http://replica-a:8787", no_proxy: replica-a }
    depends_on:
      replica-a: { condition: service_healthy }
    volumes: [replica-node:/data, replica-node-key:/keys/node:ro]

  caller:
    <<: *relaylab
    profiles: [postgres]
    command: [python, /opt/relaylab/demo/caller.py]
    environment: { RELAY_BASE_URL: "http://replica-b:8787", no_proxy: replica-b }
    depends_on:
      replica-b: { condition: service_healthy }
      replica-node: { condition: service_healthy }
    volumes: [caller:/data, replica-node-key:/keys/node:ro]
    healthcheck: *ready

networks:
  lab:
    internal: true
  database:
    internal: true

volumes:
  emulator:
  builder:
  librarian:
  bridge:
  own-nodes:
  node-key:
  bridge-code:
  postgres:
  replica-node:
  caller:
  replica-keys:
  database-key:
  replica-node-key:
