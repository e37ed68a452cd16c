# Nightly training and an inference service on one machine. Put the four secrets below in deploy/.env, then:
#   docker compose -f deploy/compose.yaml up --build
name: mmr

x-keys: &keys
  AWS_ACCESS_KEY_ID: ${MMR_S3_KEY:?set it to a name of your choice}
  AWS_SECRET_ACCESS_KEY: ${MMR_S3_SECRET:?set it to a long random text}

x-storage: &storage
  <<: *keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  MMR_HOME: s3://mmr/home

x-train: &train
  image: mmr-train:0.2.0
  build: {context: .., dockerfile: deploy/Dockerfile, target: train}
  restart: unless-stopped
  init: true

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    # Only the S3 port asks for keys, so the rest stays on the container's loopback.
    command: server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -volume.max=0 -master.volumeSizeLimitMB=1024
      -master.telemetry=false -s3 -s3.ip.bind=0.0.0.0 -s3.port=8333 -s3.port.iceberg=0
    environment: *keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: [s3:/data]
    networks: [storage]
    restart: unless-stopped

  bucket:
    <<: *train
    command: [python, -c, "import s3fs; s3 = s3fs.S3FileSystem(); s3.exists('mmr') or s3.mkdir('mmr')"]
    environment: *storage
    depends_on: [s3]
    networks: [storage]
    restart: on-failure

  prefect:
    <<: *train
    command: prefect server start --host 0.0.0.0 --port 4200
    environment:
      PREFECT_SERVER_API_AUTH_STRING: admin:${MMR_PREFECT_PASSWORD:?set it to a long random text}
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      PREFECT_UI_API_URL: /api
    ports: ["127.0.0.1:4200:4200"]
    volumes: [prefect:/home/mmr]
    networks: [prefect]

  # Whoever reaches the scheduler can run code on it. It publishes no port, and its network has no way out.
  scheduler:
    <<: *train
    command: dask scheduler --host scheduler --port 8786 --no-dashboard --dashboard-address 127.0.0.1:0
    networks: [dask]

  worker:
    <<: *train
    command: dask worker tcp://scheduler:8786 --nthreads 1 --memory-limit 4GB --no-dashboard
      --dashboard-address 127.0.0.1:0
    environment: *storage
    deploy: {replicas: 2}
    depends_on: [scheduler]
    networks: [dask, storage]

  # Starts once the job's photos are in the bucket.
  schedule:
    <<: *train
    command: [mmr, schedule, /jobs/gate.toml, --cron, "0 2 * * *", --timezone, UTC, --scheduler, "tcp://scheduler:8786"]
    environment:
      <<: *storage
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: admin:${MMR_PREFECT_PASSWORD:?set it to a long random text}
    volumes: [../flows/jobs:/jobs:ro]
    depends_on: [prefect, scheduler, bucket]
    networks: [dask, prefect, storage]

  # Starts once a version has been promoted.
  serve:
    image: mmr-serve:0.2.0
    build: {context: .., dockerfile: deploy/Dockerfile, target: serve}
    command: serve gate@production --host 0.0.0.0 --port 8000
    environment:
      <<: *storage
      MMR_TOKEN: ${MMR_TOKEN:?set it to a long random text}
    ports: ["127.0.0.1:8000:8000"]
    read_only: true
    tmpfs: [/tmp]
    depends_on: [bucket]
    networks: [storage]
    restart: unless-stopped

networks:
  dask: {internal: true}
  prefect: {}
  storage: {}

volumes:
  prefect: {}
  s3: {}
