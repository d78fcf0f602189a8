# The service on PostgreSQL, curating on two Dask workers. See docs/deployment.md.
name: pairloom

x-pairloom: &pairloom
  image: pairloom:cpu
  pull_policy: never
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-data: &data ${PAIRLOOM_DATA:?name a folder that user 1000 can write}:/data

services:
  service:
    <<: *pairloom
    command:
      - pairloom
      - serve
      - --host=0.0.0.0
      - --port=8470
      - --root=/data
      - --curate-option=runner=dask
      - --curate-option=scheduler=tcp://scheduler:8786
    environment:
      PAIRLOOM_DATABASE: postgresql://pairloom@database/pairloom
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    ports: ["127.0.0.1:8470:8470"]
    volumes: [*data, "home:/var/lib/pairloom"]
    shm_size: 2gb
    # For the checkpoints of its training jobs.
    stop_grace_period: 150s
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8470/health/ready"]
      start_period: 30s
    depends_on:
      database: {condition: service_healthy}
      worker: {condition: service_started}

  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: pairloom
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, pairloom]
      interval: 5s

  # Dask runs whatever it is sent, so its ports are never published.
  scheduler:
    <<: *pairloom
    command: [dask, scheduler, --host=0.0.0.0, --port=8786, --no-dashboard, "--dashboard-address=127.0.0.1:0"]

  worker:
    <<: *pairloom
    command:
      - dask
      - worker
      - tcp://scheduler:8786
      - --nthreads=1
      - --memory-limit=6GiB
      - --no-dashboard
      - --dashboard-address=127.0.0.1:0
    volumes: [*data]
    deploy: {replicas: 2}
    depends_on: [scheduler]

volumes:
  home:
  database:
