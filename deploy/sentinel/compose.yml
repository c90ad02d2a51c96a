# Adds two replicas and three Sentinels to docker-compose.yml. docs/operations.md explains it.
#   docker compose -f docker-compose.yml -f deploy/sentinel/compose.yml up --detach --build
#
# On one machine this guards only against a dead process. To outlast a machine, run start.sh for one
# Redis and one Sentinel on each of three. The Sentinels give up on a primary after 3 s. They keep
# the password that they first started with, so delete their volumes when you change it.
#
# The nodes have fixed addresses, since a Sentinel stalls on the name of a stopped container.

x-node: &node
  image: redis:7.4-alpine
  user: redis
  entrypoint: [sh, /deploy/sentinel/start.sh]
  environment:
    REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env, to the output of openssl rand -hex 24}
    FIRST_PRIMARY: 172.29.0.10 6379
  restart: unless-stopped
  stop_grace_period: 30s
  logging:
    driver: json-file
    options: {max-size: 20m, max-file: "5"}

x-client: &client
  environment:
    JOBMILL_REDIS_URL: redis+sentinel://:${REDIS_PASSWORD:-}@sentinel-1:26379,sentinel-2:26379,sentinel-3:26379/jobmill/0
    JOBMILL_REDIS_REPLICAS: "1"
  depends_on:
    sentinel-1: {condition: service_started}
    sentinel-2: {condition: service_started}
    sentinel-3: {condition: service_started}

services:
  redis:
    <<: *node
    command: [primary, --maxmemory, "${REDIS_MAXMEMORY:-1gb}"]
    volumes: ["./deploy:/deploy:ro"]
    networks: {default: {ipv4_address: 172.29.0.10}}
  redis-2:
    <<: *node
    command: [replica, --maxmemory, "${REDIS_MAXMEMORY:-1gb}"]
    volumes: ["./deploy:/deploy:ro", "redis-2:/data"]
    networks: {default: {ipv4_address: 172.29.0.11}}
  redis-3:
    <<: *node
    command: [replica, --maxmemory, "${REDIS_MAXMEMORY:-1gb}"]
    volumes: ["./deploy:/deploy:ro", "redis-3:/data"]
    networks: {default: {ipv4_address: 172.29.0.12}}

  sentinel-1:
    <<: *node
    command: [sentinel]
    volumes: ["./deploy:/deploy:ro", "sentinel-1:/data"]
    networks: {default: {ipv4_address: 172.29.0.20}}
  sentinel-2:
    <<: *node
    command: [sentinel]
    volumes: ["./deploy:/deploy:ro", "sentinel-2:/data"]
    networks: {default: {ipv4_address: 172.29.0.21}}
  sentinel-3:
    <<: *node
    command: [sentinel]
    volumes: ["./deploy:/deploy:ro", "sentinel-3:/data"]
    networks: {default: {ipv4_address: 172.29.0.22}}

  worker: *client
  server: *client
  cli: *client

networks:
  default:
    ipam:
      config: [{subnet: 172.29.0.0/24, ip_range: 172.29.0.128/25}]

volumes:
  redis-2:
  redis-3:
  sentinel-1:
  sentinel-2:
  sentinel-3:
