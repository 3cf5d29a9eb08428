# Two hosts, each of which sees only its own folder of site files:
#   FIRST=/data/north SECOND=/data/south LABEL=approved SENSITIVE=sex docker compose -f docker/compose.yaml up
# The run folder is written by the first host, to the `runs` volume.

x-host: &host
  build:
    context: ..
    dockerfile: docker/Dockerfile
    target: cpu
  command:
    - fit
    - --data.path=/sites
    - --data.label=${LABEL:?name the label column}
    - --data.sensitive=${SENSITIVE:?name the sensitive column}
    - --fabric.num_nodes=2
  networks: [federation]

x-meeting: &meeting
  MASTER_ADDR: first
  MASTER_PORT: "29500"

services:
  first:
    <<: *host
    environment:
      <<: *meeting
      NODE_RANK: "0"
    volumes:
      - ${FIRST:?name the first host's folder}:/sites:ro
      - runs:/home/afed/runs
  second:
    <<: *host
    environment:
      <<: *meeting
      NODE_RANK: "1"
    volumes:
      - ${SECOND:?name the second host's folder}:/sites:ro

networks:
  # The transport has no authentication or encryption, so nothing else may reach it.
  federation:
    internal: true

volumes:
  runs:
