# `make .env && docker compose up --build --wait`. See docs/deploying.md.
name: paperwake

x-confined: &confined
  read_only: true
  tmpfs: ["/tmp:mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  logging: {driver: local}  # which rotates

x-paperwake: &paperwake
  <<: *confined
  image: paperwake
  pull_policy: never  # the gateway's entry builds it
  init: true
  env_file: .env
  environment:
    PAPERWAKE_REDIS_URL: redis://:${REDIS_PASSWORD:?run make .env}@redis:6379
    PAPERWAKE_API_KEY: ${PAPERWAKE_API_KEY:?run make .env}
    PAPERWAKE_SECRET: ${PAPERWAKE_SECRET:?run make .env}
    PAPERWAKE_SMTP_URL: ${PAPERWAKE_SMTP_URL:-smtp://mailbox:1025}
    PAPERWAKE_PUBLIC_URL: ${PAPERWAKE_PUBLIC_URL:-http://127.0.0.1:7700}
    PAPERWAKE_REDIS_DIR: /redis-disk  # mounted where the free space is measured
    PAPERWAKE_URL: http://gateway:7701
    PAPERWAKE_GRAPH_WALK: graph-walk:7711
    PAPERWAKE_PROFILER: profiler:7712
    PAPERWAKE_RANKER: ranker:7713
    PAPERWAKE_NOTIFIER: notifier:7714
    FORWARDED_ALLOW_IPS: 10.0.0.0/8,172.16.0.0/12,192.168.0.0/16
  depends_on:
    redis: {condition: service_healthy}

x-service: &service
  <<: *paperwake
  stop_grace_period: 30s
  healthcheck:
    test:
      - CMD
      - python
      - -Sc
      - |
        import http.client, sys
        probe = http.client.HTTPConnection("127.0.0.1:9100")
        probe.request("GET", "/readyz")
        sys.exit(probe.getresponse().status != 200)
    interval: 10s
    timeout: 5s
    start_period: 10m  # a replica first loads the whole catalogue

x-redis-disk: &redis-disk
  volumes: ["redis:/redis-disk:ro,nocopy"]

services:
  gateway: {<<: [*service, *redis-disk], command: [serve, gateway], build: ., pull_policy: build}
  harvester: {<<: *service, command: [serve, harvester]}
  classifier: {<<: *service, command: [serve, classifier]}
  graph-walk: {<<: *service, command: [serve, graph-walk]}
  profiler: {<<: *service, command: [serve, profiler]}
  ranker: {<<: *service, command: [serve, ranker]}
  notifier: {<<: *service, command: [serve, notifier]}
  portal: {<<: *service, command: [serve, portal]}
  trainer: {<<: *service, command: [serve, trainer]}

  # For `docker compose run --rm cli status` and the like.
  cli: {<<: [*paperwake, *redis-disk], profiles: [cli], restart: "no"}

  # It alone publishes the portal's and the gateway's ports, so that both can be scaled.
  proxy:
    <<: *confined
    image: caddy:2.11-alpine
    command: [caddy, run, --config, /etc/caddy/Caddyfile]
    user: "10001:10001"
    cap_add: [NET_BIND_SERVICE]  # the image's binary does not start without it
    environment: {XDG_CONFIG_HOME: /tmp, XDG_DATA_HOME: /tmp}
    volumes: ["./deploy/compose/Caddyfile:/etc/caddy/Caddyfile:ro"]
    ports: ["127.0.0.1:7700:7700", "127.0.0.1:7701:7701"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:7700/health"]
      interval: 10s
      start_period: 10m

  redis:
    <<: *confined
    image: redis:7.2-alpine
    user: "999:1000"
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run make .env}
    # From standard input, since anyone can read a command line.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        bind 0.0.0.0
        requirepass $$REDISCLI_AUTH
        appendonly yes
        appendfsync always
        maxmemory-policy noeviction
        save ""
        END
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli -h 127.0.0.1 ping | grep -q PONG"]
      interval: 5s
      start_period: 10m

  # Catches all mail until PAPERWAKE_SMTP_URL is set. Its page shows sign-in links to any visitor.
  mailbox:
    <<: *confined
    image: axllent/mailpit:v1.30.1
    user: "10001:10001"
    environment:
      MP_SMTP_BIND_ADDR: 0.0.0.0:1025
      MP_UI_BIND_ADDR: 0.0.0.0:8025
      MP_SMTP_DISABLE_RDNS: "true"
      MP_DISABLE_VERSION_CHECK: "true"
    ports: ["127.0.0.1:8025:8025"]
    healthcheck:
      test: [CMD, /mailpit, readyz]
      interval: 10s

volumes:
  redis:
