# promtool test rules deploy/prometheus/alerts_test.yml
# In each test, the series that are not expected show a case that must stay quiet.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: down
    interval: 1m
    input_series:
      - {series: 'up{job="gtpd", instance="a"}', values: 1 0x10}
      - {series: 'up{job="gtpd", instance="restarted"}', values: 1 1 1 1 1 0 0 0 1 1}
      - {series: 'up{job="other", instance="c"}', values: 0x10}
    alert_rule_test:
      - alertname: GtpdAgentDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: gtpd, instance: a, severity: critical}
            exp_annotations: {summary: The agent at a does not answer.}

  - name: stall and pause
    interval: 30s
    input_series:
      - {series: 'gtpd_round{instance="stuck", agent="0"}', values: 0 5 9x40}
      - {series: 'gtpd_phase{instance="stuck", agent="0", phase="training"}', values: 1x40}
      - {series: 'gtpd_phase{instance="stuck", agent="0", phase="paused"}', values: 0x40}
      - {series: 'gtpd_round{instance="moving", agent="1"}', values: 0+1x40}
      - {series: 'gtpd_phase{instance="moving", agent="1", phase="training"}', values: 1x40}
      - {series: 'gtpd_round{instance="finished", agent="2"}', values: 9x40}
      - {series: 'gtpd_phase{instance="finished", agent="2", phase="training"}', values: 0x40}
      - {series: 'gtpd_round{instance="paused", agent="3"}', values: 9x40}
      - {series: 'gtpd_phase{instance="paused", agent="3", phase="paused"}', values: 1x40}
    alert_rule_test:
      - {alertname: GtpdStalled, eval_time: 6m}
      - alertname: GtpdStalled
        eval_time: 12m
        exp_alerts:
          - exp_labels: {instance: stuck, agent: "0", severity: warning}
            exp_annotations: {summary: Agent 0 has finished no round in ten minutes.}
      - alertname: GtpdPaused
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: paused, agent: "3", phase: paused, severity: critical}
            exp_annotations: {summary: "Agent 3 hears too few neighbours, and has paused."}

  - name: distrust, and too few neighbours
    interval: 1m
    input_series:
      - {series: 'gtpd_phase{agent="0", phase="training"}', values: 1x30}
      - {series: 'gtpd_phase{agent="0", phase="finished"}', values: 0x20 1x10}
      # An attacker.
      - {series: 'gtpd_neighbour_connected{agent="0", neighbour="1"}', values: 1x30}
      - {series: 'gtpd_neighbour_denied{agent="0", neighbour="1"}', values: 0x30}
      - {series: 'gtpd_neighbour_trust_ratio{agent="0", neighbour="1"}', values: 1 0.1x30}
      # One that is lost after ten minutes.
      - {series: 'gtpd_neighbour_connected{agent="0", neighbour="2"}', values: 1x10 0x20}
      - {series: 'gtpd_neighbour_denied{agent="0", neighbour="2"}', values: 0x30}
      - {series: 'gtpd_neighbour_trust_ratio{agent="0", neighbour="2"}', values: 1x30}
      # One that is connected and has no score yet.
      - {series: 'gtpd_neighbour_connected{agent="0", neighbour="3"}', values: 1x30}
      - {series: 'gtpd_neighbour_denied{agent="0", neighbour="3"}', values: 0x30}
      # One that the operator has dealt with.
      - {series: 'gtpd_neighbour_connected{agent="0", neighbour="4"}', values: 0x30}
      - {series: 'gtpd_neighbour_denied{agent="0", neighbour="4"}', values: 1x30}
      - {series: 'gtpd_neighbour_trust_ratio{agent="0", neighbour="4"}', values: 0x30}
    alert_rule_test:
      - alertname: GtpdNeighbourDistrusted
        eval_time: 3m
        exp_alerts:
          - exp_labels: {agent: "0", neighbour: "1", severity: warning}
            exp_annotations: {summary: Agent 0 distrusts agent 1.}
      - {alertname: GtpdTooFewNeighbours, eval_time: 10m}
      - alertname: GtpdTooFewNeighbours
        eval_time: 17m
        exp_alerts:
          - exp_labels: {agent: "0", severity: critical}
            exp_annotations: {summary: Half or more of agent 0's neighbours are absent or distrusted.}
      - {alertname: GtpdTooFewNeighbours, eval_time: 25m}

  - name: under gt-pd-c, an agent is one of the majority
    interval: 1m
    input_series:
      - {series: 'gtpd_members{agent="0"}', values: 3x30}
      - {series: 'gtpd_phase{agent="0", phase="finished"}', values: 0x30}
      # A liar whose edge is kept.
      - {series: 'gtpd_neighbour_connected{agent="0", neighbour="1"}', values: 1x30}
      - {series: 'gtpd_neighbour_denied{agent="0", neighbour="1"}', values: 0x30}
      - {series: 'gtpd_neighbour_out{agent="0", neighbour="1"}', values: 0x30}
      - {series: 'gtpd_neighbour_discounted{agent="0", neighbour="1"}', values: 1x30}
      - {series: 'gtpd_neighbour_trust_ratio{agent="0", neighbour="1"}', values: 1x30}
      # One that is lost after ten minutes.
      - {series: 'gtpd_neighbour_connected{agent="0", neighbour="2"}', values: 1x10 0x20}
      - {series: 'gtpd_neighbour_denied{agent="0", neighbour="2"}', values: 0x30}
      - {series: 'gtpd_neighbour_out{agent="0", neighbour="2"}', values: 0x30}
      - {series: 'gtpd_neighbour_discounted{agent="0", neighbour="2"}', values: 0x30}
    alert_rule_test:
      - {alertname: GtpdTooFewNeighbours, eval_time: 10m}
      - alertname: GtpdTooFewNeighbours
        eval_time: 17m
        exp_alerts:
          - exp_labels: {agent: "0", severity: critical}
            exp_annotations: {summary: Half or more of agent 0's neighbours are absent or distrusted.}

  - name: little weight, and a proof
    interval: 1m
    input_series:
      - {series: 'gtpd_phase{instance="a", agent="0", phase="training"}', values: 1x15 0x10}
      - {series: 'gtpd_discounted{instance="a", agent="0"}', values: 1x25}
      # Near the threshold, so that it is not discounted in every scrape.
      - {series: 'gtpd_neighbour_discounted{instance="a", agent="0", neighbour="1"}', values: 1x7 0 1x17}
      # Its watcher has gone down.
      - {series: 'gtpd_neighbour_discounted{instance="b", agent="4", neighbour="1"}', values: 1x6 stale}
      - {series: 'gtpd_phase{instance="b", agent="4", phase="training"}', values: 1x6 stale}
      # Only for a moment.
      - {series: 'gtpd_neighbour_discounted{instance="a", agent="0", neighbour="2"}', values: 0x7 1 1 0x16}
      - {series: 'gtpd_neighbour_discounted{instance="a", agent="0", neighbour="3"}', values: 1x25}
      - {series: 'gtpd_neighbour_out{instance="a", agent="0", neighbour="3"}', values: 0 1x24}
      - {series: 'gtpd_neighbour_denied{instance="a", agent="0", neighbour="3"}', values: 0x15 1x10}
    alert_rule_test:
      - alertname: GtpdNeighbourDiscounted
        eval_time: 9m
        exp_alerts:
          - exp_labels: {instance: a, agent: "0", neighbour: "1", severity: warning}
            exp_annotations: {summary: "At agent 0, agent 1 has under half the usual weight."}
      - alertname: GtpdOwnDataDiscounted
        eval_time: 9m
        exp_alerts:
          - exp_labels: {instance: a, agent: "0", severity: warning}
            exp_annotations: {summary: The members give agent 0 under half the usual weight.}
      - alertname: GtpdMemberSignedTwice
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: a, agent: "0", neighbour: "3", severity: critical}
            exp_annotations: {summary: Agent 0 has proof that agent 3 signed two updates.}
      - {alertname: GtpdNeighbourDiscounted, eval_time: 20m}
      - {alertname: GtpdOwnDataDiscounted, eval_time: 20m}
      - {alertname: GtpdMemberSignedTwice, eval_time: 20m}

  - name: out of step
    interval: 1m
    input_series:
      - {series: 'gtpd_members_in_step{instance="apart", agent="0"}', values: 2x20}
      - {series: 'gtpd_members{instance="apart", agent="0"}', values: 4x20}
      - {series: 'gtpd_phase{instance="apart", phase="training"}', values: 1x20}
      - {series: 'gtpd_members_in_step{instance="mended", agent="1"}', values: 1x8 3x12}
      - {series: 'gtpd_members{instance="mended", agent="1"}', values: 4x20}
      - {series: 'gtpd_phase{instance="mended", phase="training"}', values: 1x20}
    alert_rule_test:
      - {alertname: GtpdOutOfStep, eval_time: 8m}
      - alertname: GtpdOutOfStep
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: apart, agent: "0", severity: warning}
            exp_annotations: {summary: Agent 0 has not held the majority's model for 15 minutes.}

  - name: no agreement
    interval: 30s
    input_series:
      - {series: 'gtpd_phase{instance="restarted", agent="0", phase="agreeing"}', values: 1x15 stale 0 1x25}
      - {series: 'gtpd_signatures{instance="restarted", agent="0"}', values: 0x15 stale 0x26}
      - {series: 'gtpd_phase{instance="slow", agent="1", phase="agreeing"}', values: 1x29 0x12}
      - {series: 'gtpd_signatures{instance="slow", agent="1"}', values: 0x29 3x12}
    alert_rule_test:
      - alertname: GtpdNoAgreement
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: restarted, agent: "0", phase: agreeing, severity: critical}
            exp_annotations: {summary: Agent 0 has tried to agree on one model for 15 minutes.}

  - name: a rising loss
    interval: 1m
    input_series:
      - {series: 'gtpd_loss{instance="rising", agent="0"}', values: 0.5x30 2x20}
      - {series: 'gtpd_phase{instance="rising", phase="training"}', values: 1x50}
      - {series: 'gtpd_loss{instance="tiny", agent="1"}', values: 0.001x30 0.02x20}
      - {series: 'gtpd_phase{instance="tiny", phase="training"}', values: 1x50}
      - {series: 'gtpd_loss{instance="negative", agent="2"}', values: -3x50}
      - {series: 'gtpd_phase{instance="negative", phase="training"}', values: 1x50}
    alert_rule_test:
      - {alertname: GtpdLossDiverging, eval_time: 30m}
      - alertname: GtpdLossDiverging
        eval_time: 38m
        exp_alerts:
          - exp_labels: {instance: rising, agent: "0", severity: warning}
            exp_annotations: {summary: Agent 0's loss has more than doubled.}

  - name: models that part
    interval: 1m
    input_series:
      # Their mean is 4, each is 3 from it, and their root mean square is 5.
      - {series: 'gtpd_model_projection{job="parted", instance="a", axis="0"}', values: 1x20}
      - {series: 'gtpd_model_projection{job="parted", instance="b", axis="0"}', values: 7x20}
      - {series: 'gtpd_evaluated_round{job="parted", instance="a"}', values: 100x20}
      - {series: 'gtpd_evaluated_round{job="parted", instance="b"}', values: 100x20}
      - {series: 'gtpd_model_projection{job="agreed", instance="a", axis="0"}', values: 7x20}
      - {series: 'gtpd_model_projection{job="agreed", instance="b", axis="0"}', values: 7x20}
      - {series: 'gtpd_model_projection{job="agreed", instance="behind", axis="0"}', values: 1x20}
      - {series: 'gtpd_evaluated_round{job="agreed", instance="a"}', values: 100x20}
      - {series: 'gtpd_evaluated_round{job="agreed", instance="b"}', values: 100x20}
      - {series: 'gtpd_evaluated_round{job="agreed", instance="behind"}', values: 10x20}
    alert_rule_test:
      - alertname: GtpdModelsDiverging
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: parted, severity: warning}
            exp_annotations: {summary: The agents' models are 60% of their size apart.}

  - name: expiry
    interval: 1m
    input_series:
      # The test's clock starts at zero, and two weeks are 1,209,600 seconds.
      - {series: 'gtpd_certificate_expiry_timestamp_seconds{agent="0"}', values: 1209900x10}
    alert_rule_test:
      - {alertname: GtpdCertificateExpiring, eval_time: 4m}
      - alertname: GtpdCertificateExpiring
        eval_time: 6m
        exp_alerts:
          - exp_labels: {agent: "0", severity: warning}
            exp_annotations: {summary: Agent 0's certificate has less than two weeks left.}
