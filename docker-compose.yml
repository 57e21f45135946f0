name: fitserve

x-fitserve: &fitserve
  build: .
  init: true
  restart: unless-stopped
  environment: &environment
    FITSERVE_QUEUE_URL: postgresql://fitserve@queue:5432/fitserve
    FITSERVE_QUEUE_PASSWORD_FILE: /secrets/queue_password
  volumes:
    - models:/models
    - secrets:/secrets:ro
    - encoders:/encoders
  depends_on:
    queue:
      condition: service_healthy

services:
  # Makes the API key and the database password on the first start.
  secrets:
    build: .
    command: [secrets, /secrets]
    healthcheck:
      disable: true
    volumes:
      - secrets:/secrets

  queue:
    image: postgres:17-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: fitserve
      POSTGRES_DB: fitserve
      POSTGRES_PASSWORD_FILE: /secrets/queue_password
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, fitserve]
      interval: 2s
      retries: 30
    volumes:
      - queue:/var/lib/postgresql/data
      - secrets:/secrets:ro
    depends_on:
      secrets:
        condition: service_completed_successfully

  api:
    <<: *fitserve
    command: [serve, --workers, "0"]
    depends_on: # Predict needs no queue.
      secrets:
        condition: service_completed_successfully
    environment:
      <<: *environment
      FITSERVE_API_KEY_FILE: /secrets/api_key
      FITSERVE_PREDICT_KEY: ${FITSERVE_PREDICT_KEY:-}
    ports:
      - ${FITSERVE_PUBLISH:-127.0.0.1:8000}:8000

  worker: &worker
    <<: *fitserve
    command: [worker, --device, cpu]
    cpu_shares: 128 # Predictions come before fits.
    healthcheck:
      disable: true

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      args:
        TORCH: cu130
    command: [worker, --device, cuda]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

volumes:
  encoders:
  models:
  queue:
  secrets:
