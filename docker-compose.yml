# Written by `gtpd deploy`. Change the run file and run that again, rather than edit this.
services:
  orchestrator:
    image: gtpd-orchestrator:0.1.0
    pull_policy: never
    build:
      context: "."
      dockerfile: deploy/Dockerfile
      target: orchestrator
      args: [GTPD_BASE_IMAGE, GTPD_TORCH_INDEX]
    command:
    - orchestrate
    - /etc/gtpd/run.toml
    - --state=/state
    - --listen=0.0.0.0:7400
    - --advertise=orchestrator:7400
    - "--addresses=agent-{agent}:7000"
    - "--deliver=file:/invitations/{agent}/invitation.toml"
    - --health=127.0.0.1:7001
    volumes:
    - orchestrator:/state
    - invitation-0:/invitations/0
    - invitation-1:/invitations/1
    - invitation-2:/invitations/2
    - invitation-3:/invitations/3
    - invitation-4:/invitations/4
    - invitation-5:/invitations/5
    - invitation-6:/invitations/6
    - invitation-7:/invitations/7
    - type: bind
      source: ./deploy/compose/run.toml
      target: /etc/gtpd/run.toml
      read_only: true
      bind:
        create_host_path: false
    labels:
      gtpd.files: "2e10026e153f7f9f"
    read_only: true
    tmpfs: ['/tmp:mode=1777']
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    restart: on-failure
  agent-0:
    image: gtpd-agent:0.1.0
    pull_policy: never
    build:
      context: "."
      dockerfile: deploy/Dockerfile
      target: agent
      args: [GTPD_BASE_IMAGE, GTPD_TORCH_INDEX]
    command:
    - agent
    - --invite=/invitation/invitation.toml
    - --state=/state
    - --listen=0.0.0.0:7000
    - --health=127.0.0.1:7001
    - --stay
    - --rounds=50000
    - --metrics=metrics-0:9100
    - --deny-file=/state/deny.txt
    environment:
      OMP_NUM_THREADS: "1"
    depends_on:
      orchestrator:
        condition: service_healthy
    stop_grace_period: "1m"
    networks:
      default: {}
      monitoring:
        aliases: [metrics-0]
    volumes: ['state-0:/state', 'invitation-0:/invitation:ro']
    read_only: true
    tmpfs: ['/tmp:mode=1777']
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    restart: on-failure
  agent-1:
    image: gtpd-byzantine:0.1.0
    pull_policy: never
    build:
      context: "."
      dockerfile: deploy/Dockerfile
      target: byzantine
      args: [GTPD_BASE_IMAGE, GTPD_TORCH_INDEX]
    command:
    - byzantine
    - --invite=/invitation/invitation.toml
    - --state=/state
    - --listen=0.0.0.0:7000
    - --health=127.0.0.1:7001
    - --stay
    - --rounds=50000
    - --attack=sign-flip
    - --accomplice=4
    environment:
      OMP_NUM_THREADS: "1"
    depends_on:
      orchestrator:
        condition: service_healthy
    stop_grace_period: "1m"
    networks:
      default: {}
    volumes: ['state-1:/state', 'invitation-1:/invitation:ro']
    read_only: true
    tmpfs: ['/tmp:mode=1777']
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    restart: on-failure
  agent-2:
    image: gtpd-agent:0.1.0
    pull_policy: never
    command:
    - agent
    - --invite=/invitation/invitation.toml
    - --state=/state
    - --listen=0.0.0.0:7000
    - --health=127.0.0.1:7001
    - --stay
    - --rounds=50000
    - --metrics=metrics-2:9100
    - --deny-file=/state/deny.txt
    environment:
      OMP_NUM_THREADS: "1"
    depends_on:
      orchestrator:
        condition: service_healthy
    stop_grace_period: "1m"
    networks:
      default: {}
      monitoring:
        aliases: [metrics-2]
    volumes: ['state-2:/state', 'invitation-2:/invitation:ro']
    read_only: true
    tmpfs: ['/tmp:mode=1777']
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    restart: on-failure
  agent-3:
    image: gtpd-agent:0.1.0
    pull_policy: never
    command:
    - agent
    - --invite=/invitation/invitation.toml
    - --state=/state
    - --listen=0.0.0.0:7000
    - --health=127.0.0.1:7001
    - --stay
    - --rounds=50000
    - --metrics=metrics-3:9100
    - --deny-file=/state/deny.txt
    environment:
      OMP_NUM_THREADS: "1"
    depends_on:
      orchestrator:
        condition: service_healthy
    stop_grace_period: "1m"
    networks:
      default: {}
      monitoring:
        aliases: [metrics-3]
    volumes: ['state-3:/state', 'invitation-3:/invitation:ro']
    read_only: true
    tmpfs: ['/tmp:mode=1777']
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    restart: on-failure
  agent-4:
    image: gtpd-byzantine:0.1.0
    pull_policy: never
    command:
    - byzantine
    - --invite=/invitation/invitation.toml
    - --state=/state
    - --listen=0.0.0.0:7000
    - --health=127.0.0.1:7001
    - --stay
    - --rounds=50000
    - --attack=sign-flip
    - --accomplice=1
    environment:
      OMP_NUM_THREADS: "1"
    depends_on:
      orchestrator:
        condition: service_healthy
    stop_grace_period: "1m"
    networks:
      default: {}
    volumes: ['state-4:/state', 'invitation-4:/invitation:ro']
    read_only: true
    tmpfs: ['/tmp:mode=1777']
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    restart: on-failure
  agent-5:
    image: gtpd-agent:0.1.0
    pull_policy: never
    command:
    - agent
    - --invite=/invitation/invitation.toml
    - --state=/state
    - --listen=0.0.0.0:7000
    - --health=127.0.0.1:7001
    - --stay
    - --rounds=50000
    - --metrics=metrics-5:9100
    - --deny-file=/state/deny.txt
    environment:
      OMP_NUM_THREADS: "1"
    depends_on:
      orchestrator:
        condition: service_healthy
    stop_grace_period: "1m"
    networks:
      default: {}
      monitoring:
        aliases: [metrics-5]
    volumes: ['state-5:/state', 'invitation-5:/invitation:ro']
    read_only: true
    tmpfs: ['/tmp:mode=1777']
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    restart: on-failure
  agent-6:
    image: gtpd-agent:0.1.0
    pull_policy: never
    command:
    - agent
    - --invite=/invitation/invitation.toml
    - --state=/state
    - --listen=0.0.0.0:7000
    - --health=127.0.0.1:7001
    - --stay
    - --rounds=50000
    - --metrics=metrics-6:9100
    - --deny-file=/state/deny.txt
    environment:
      OMP_NUM_THREADS: "1"
    depends_on:
      orchestrator:
        condition: service_healthy
    stop_grace_period: "1m"
    networks:
      default: {}
      monitoring:
        aliases: [metrics-6]
    volumes: ['state-6:/state', 'invitation-6:/invitation:ro']
    read_only: true
    tmpfs: ['/tmp:mode=1777']
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    restart: on-failure
  agent-7:
    image: gtpd-agent:0.1.0
    pull_policy: never
    command:
    - agent
    - --invite=/invitation/invitation.toml
    - --state=/state
    - --listen=0.0.0.0:7000
    - --health=127.0.0.1:7001
    - --stay
    - --rounds=50000
    - --metrics=metrics-7:9100
    - --deny-file=/state/deny.txt
    environment:
      OMP_NUM_THREADS: "1"
    depends_on:
      orchestrator:
        condition: service_healthy
    stop_grace_period: "1m"
    networks:
      default: {}
      monitoring:
        aliases: [metrics-7]
    volumes: ['state-7:/state', 'invitation-7:/invitation:ro']
    read_only: true
    tmpfs: ['/tmp:mode=1777']
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    restart: on-failure
  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:${GTPD_PROMETHEUS_PORT:-9090}:9090"]
    networks: [monitoring]
    volumes:
    - prometheus:/prometheus
    - type: bind
      source: ./deploy/compose/prometheus.yml
      target: /etc/prometheus/prometheus.yml
      read_only: true
      bind:
        create_host_path: false
    - type: bind
      source: ./deploy/prometheus/alerts.yml
      target: /etc/prometheus/alerts.yml
      read_only: true
      bind:
        create_host_path: false
    read_only: true
    tmpfs: ['/tmp:mode=1777']
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    restart: on-failure
    labels:
      gtpd.files: ffd41e67f51a8713
  grafana:
    image: grafana/grafana:12.1.1
    ports: ["127.0.0.1:${GTPD_GRAFANA_PORT:-3000}:3000"]
    networks: [monitoring]
    environment:
      PROMETHEUS_URL: http://prometheus:9090
    volumes:
    - type: bind
      source: ./deploy/grafana/grafana.ini
      target: /etc/grafana/grafana.ini
      read_only: true
      bind:
        create_host_path: false
    - type: bind
      source: ./deploy/grafana/datasource.yml
      target: /etc/grafana/provisioning/datasources/gtpd.yml
      read_only: true
      bind:
        create_host_path: false
    - type: bind
      source: ./deploy/grafana/provider.yml
      target: /etc/grafana/provisioning/dashboards/gtpd.yml
      read_only: true
      bind:
        create_host_path: false
    - type: bind
      source: ./deploy/grafana/dashboards
      target: /etc/grafana/dashboards
      read_only: true
      bind:
        create_host_path: false
    read_only: true
    tmpfs: ['/tmp:mode=1777', '/var/lib/grafana:mode=1777']
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    restart: on-failure
networks:
  default: {}
  monitoring: {}
volumes:
  orchestrator: {}
  prometheus: {}
  state-0: {}
  invitation-0:
    driver_opts:
      type: tmpfs
      device: tmpfs
      "o": uid=10001,mode=0700,size=1m
  state-1: {}
  invitation-1:
    driver_opts:
      type: tmpfs
      device: tmpfs
      "o": uid=10001,mode=0700,size=1m
  state-2: {}
  invitation-2:
    driver_opts:
      type: tmpfs
      device: tmpfs
      "o": uid=10001,mode=0700,size=1m
  state-3: {}
  invitation-3:
    driver_opts:
      type: tmpfs
      device: tmpfs
      "o": uid=10001,mode=0700,size=1m
  state-4: {}
  invitation-4:
    driver_opts:
      type: tmpfs
      device: tmpfs
      "o": uid=10001,mode=0700,size=1m
  state-5: {}
  invitation-5:
    driver_opts:
      type: tmpfs
      device: tmpfs
      "o": uid=10001,mode=0700,size=1m
  state-6: {}
  invitation-6:
    driver_opts:
      type: tmpfs
      device: tmpfs
      "o": uid=10001,mode=0700,size=1m
  state-7: {}
  invitation-7:
    driver_opts:
      type: tmpfs
      device: tmpfs
      "o": uid=10001,mode=0700,size=1m
