# See docs/operations.md. Both passwords come from .env, and have no default.
x-lab: &lab
  build: .
  init: true
  restart: unless-stopped
  environment: &environment
    WORLDLAB_DATABASE_URL: postgresql://worldlab:${POSTGRES_PASSWORD:?set it in .env}@postgres/worldlab
    WORLDLAB_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
    WORLDLAB_REQUIRE_SIGN_IN: "true"
    WORLDLAB_PUBLIC_URL: ${WORLDLAB_PUBLIC_URL:-}
    WORLDLAB_STORAGE_URL: ${WORLDLAB_STORAGE_URL:-}
    # Without a value, each is passed on only if it is set.
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_ENDPOINT_URL:
    HF_TOKEN:
    WORLDLAB_ENDPOINTS:
    WORLDLAB_CONVERT_PICKLES:
    WORLDLAB_CPU_KERNELS:
    WORLDLAB_LEASE_SECONDS:
    WORLDLAB_GRACE_SECONDS:
    WORLDLAB_STALL_SECONDS:
    WORLDLAB_CHECKPOINT_SECONDS:
    WORLDLAB_MEMORY_LIMIT_GB:
  volumes: ["data:/data", "models:/cache"]
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-worker: &worker
  <<: *lab
  command: [worldlab, worker]
  stop_grace_period: 30s
  healthcheck: {test: [CMD, worldlab, health], interval: 60s, timeout: 30s, start_period: 60s}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: worldlab
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    # Over TCP, which the image opens only once it has made the database.
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, worldlab], interval: 5s, retries: 20}

  # It only wakes workers, so it need not save anything.
  redis:
    image: redis:7
    restart: unless-stopped
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    healthcheck: {test: [CMD-SHELL, redis-cli ping | grep -q PONG], interval: 5s, retries: 20}

  migrate:
    <<: *lab
    command: [worldlab, migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  web:
    <<: *lab
    command: [worldlab, serve, --host, 0.0.0.0, --port, "8000"]
    ports: ["${WEB_PORT:-8000}:8000"]
    healthcheck:
      test: [CMD, python, -c, "import httpx2; httpx2.get('http://127.0.0.1:8000/healthz').raise_for_status()"]
      interval: 15s
      start_period: 30s

  worker: *worker

  demo-worker:
    <<: *worker
    command: [worldlab, worker, --interactive]

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    environment:
      <<: *environment  # the merge above is shallow, so this key would replace all the others
      # With `auto`, a driver that is too old for torch would leave it on the CPU.
      WORLDLAB_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

volumes:
  data:
  models:
  postgres:
