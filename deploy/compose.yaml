# Put the variables that are marked as required into deploy/.env. See docs/deployment.md.
name: nightbench

x-dagster-environment: &dagster-environment
  # Dagster installs the driver psycopg2, which is not SQLAlchemy's default.
  DAGSTER_POSTGRES_URL: postgresql+psycopg2://dagster:${POSTGRES_PASSWORD:?choose a password}@postgres/dagster
  NIGHTBENCH_CONFIG: /project/nightbench.toml

x-dagster: &dagster
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  restart: unless-stopped
  environment: *dagster-environment
  volumes:
    - run-logs:/opt/nightbench/dagster/storage
    - home:/var/lib/nightbench
    - ${NIGHTBENCH_PROJECT:?name the folder that holds nightbench.toml}:/project:ro
  depends_on:
    postgres:
      condition: service_healthy

services:
  postgres:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_DB: dagster
      POSTGRES_USER: dagster
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, dagster]
      interval: 5s
      retries: 20

  mongo:
    image: mongo:8
    restart: unless-stopped
    environment:
      # The image sets 0, which gives MongoDB's allocator caches for each CPU. On Linux 6.19 and
      # later, mongod may crash with them, or refuse to start.
      GLIBC_TUNABLES: glibc.pthread.rseq=1
      MONGO_INITDB_ROOT_USERNAME: nightbench
      MONGO_INITDB_ROOT_PASSWORD: ${MONGO_PASSWORD:?choose a password}
    ports:
      - 127.0.0.1:27017:27017
    volumes:
      - mongo:/data/db

  # Runs execute here. Every user of the host can reach a container's ports, so this one opens
  # none: the other two reach it through a Unix socket in the volume `home`.
  code:
    <<: *dagster
    command: [nightbench, ui, --only, code]
    environment:
      <<: *dagster-environment
      NIGHTBENCH_MONGO_URI: mongodb://nightbench:${MONGO_PASSWORD:?choose a password}@mongo/?authSource=admin
      NIGHTBENCH_WEBHOOK_URL: ${NIGHTBENCH_WEBHOOK_URL:-}
    # PyTorch's loader workers hand batches over in shared memory, and Docker's default is 64 MB.
    shm_size: 2gb
    # Stopping it cancels its runs, which need this long to cancel their jobs and delete clusters.
    stop_grace_period: 6m

  webserver:
    <<: *dagster
    command: [nightbench, ui, --only, web, --host, 0.0.0.0, --port, "3000"]
    ports:
      - 127.0.0.1:3000:3000

  daemon:
    <<: *dagster
    command: [nightbench, ui, --only, daemon]

volumes:
  home:
  mongo:
  postgres:
  run-logs:
