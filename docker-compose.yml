---
x-image: &image
  image: freqai-ppo
  restart: unless-stopped

x-ray: &ray
  <<: *image
  profiles: [ray]
  pull_policy: never
  entrypoint: ray
  shm_size: 2g
  depends_on: [freqtrade]
  environment:
    RAY_USAGE_STATS_ENABLED: "0"

services:
  freqtrade:
    <<: *image
    build:
      context: .
      args:
        EXTRAS: ${EXTRAS:-}
    container_name: freqai-ppo
    stop_grace_period: 30s
    ipc: shareable
    shm_size: 2g
    volumes:
      - ./user_data:/freqtrade/user_data
      - ./config.json:/freqtrade/config.json:ro
      - ./docker-ui.json:/freqtrade/docker-ui.json:ro
      - ./strategies:/freqtrade/strategies:ro
      - ./freqaimodels:/freqtrade/freqaimodels:ro
      - ray:/tmp/ray
    # FreqUI, for this machine alone
    ports:
      - 127.0.0.1:8080:8080
    # Only this command gets the API's settings, so that no backtest's result holds its secrets.
    command: >
      trade
      --dry-run
      --config config.json
      --config user_data/ppo-private.json
      --config docker-ui.json
      --logfile user_data/logs/freqtrade.log
      --db-url sqlite:////freqtrade/user_data/tradesv3.dryrun.sqlite

  # Ray has no authentication by default, so none of its ports is published.
  ray-head:
    <<: *ray
    # The bot must be on a node of the cluster.
    network_mode: service:freqtrade
    ipc: service:freqtrade
    pid: service:freqtrade
    volumes:
      - ray:/tmp/ray
    command: start --head --port 6379 --num-cpus 0 --include-dashboard false --block

  ray-worker:
    <<: *ray
    command: start --address freqtrade:6379 --block

volumes:
  ray:
