# A coordinator and three sites, each in a container that sees only its own key and its own file.
# With north.csv, south.csv and east.csv in /data/loans:
#   DATA=/data/loans LABEL=approved SENSITIVE=sex docker compose -f docker/compose.yaml up
# Each run folder is written to its service's volume, as /home/afed/runs/joint.
# A second `up` resumes the job with the settings that it began with, or says that it is finished.
#
# This rehearses a job on one host, so one service makes every key. Between organisations each makes its own.

x-afed: &afed
  build:
    context: ..
    dockerfile: docker/Dockerfile
    target: cpu
  networks: [consortium]

x-member: &member
  <<: *afed
  depends_on:
    keys:
      condition: service_completed_successfully

x-site: &site
  <<: *member
  entrypoint:
    - sh
    - -ec
    - |
      [ -e runs/joint/summary.json ] || exec afed "$$@"
      echo "This site has the job's model already, in runs/joint."
    - afed
  command:
    - join
    - coordinator:8443
    - --keys=runs/keys
    - --roster=runs/roster.json
    - --data.path=/data/rows.csv
    - --out=runs/joint
    - --yes

services:
  keys:
    <<: *afed
    # Docker mounts an empty volume as root's, and the other services run as user 1000.
    user: root
    working_dir: /volumes
    entrypoint: [sh, -ec]
    command:
      - |
        [ -e coordinator/keys ] || afed keys new coordinator/keys --host coordinator
        for site in north south east; do
          [ -e $$site/keys ] || afed keys new $$site/keys --site $$site
        done
        afed keys admit coordinator/keys north/keys/request.pem south/keys/request.pem east/keys/request.pem
        for site in north south east; do cp coordinator/keys/roster.json $$site/; done
        chown -R 1000 coordinator north south east
    volumes:
      - coordinator:/volumes/coordinator
      - north:/volumes/north
      - south:/volumes/south
      - east:/volumes/east

  coordinator:
    <<: *member
    entrypoint:
      - sh
      - -ec
      - |
        [ -e runs/joint/config.yaml ] || exec afed "$$@"
        echo "Going on with the job in runs/joint. For a new job beside it, use a new project: docker compose -p NAME up"
        exec afed fit --resume runs/joint
      - afed
    command:
      - fit
      - --serve.keys=runs/keys
      - --serve.address=0.0.0.0:8443
      - --data.label=${LABEL:?name the label column}
      - --data.sensitive=${SENSITIVE:?name the sensitive column}
      - --method.budget=${BUDGET:-0.02}
      - --out=runs/joint
    volumes:
      - coordinator:/home/afed/runs

  north:
    <<: *site
    volumes:
      - north:/home/afed/runs
      - ${DATA:?name the folder of the sites' files}/north.csv:/data/rows.csv:ro
  south:
    <<: *site
    volumes:
      - south:/home/afed/runs
      - ${DATA}/south.csv:/data/rows.csv:ro
  east:
    <<: *site
    volumes:
      - east:/home/afed/runs
      - ${DATA}/east.csv:/data/rows.csv:ro

networks:
  consortium:
    internal: true

volumes:
  coordinator:
  north:
  south:
  east:
