# One federation is one job, whose name begins with "gtpd". alerts_test.yml tests each rule.
groups:
  - name: gtpd
    rules:
      # Only models from the same round can be compared, so agents that have yet to evaluate it are left out.
      - record: gtpd:model_projection:latest
        expr: |
          gtpd_model_projection and on (job, instance)
            (gtpd_evaluated_round == on (job) group_left max by (job) (gtpd_evaluated_round))

      # The models' root-mean-square distance from their mean, over their own root-mean-square size.
      - record: job:gtpd_disagreement:ratio
        expr: |
          sqrt(
            sum by (job) (stdvar by (job, axis) (gtpd:model_projection:latest))
            / (sum by (job) (avg by (job, axis) (gtpd:model_projection:latest ^ 2)) > 0)
          )
          and on (job) count by (job) (gtpd:model_projection:latest{axis="0"}) > 1

      - alert: GtpdAgentDown
        expr: up{job=~"gtpd.*"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The agent at {{ $labels.instance }} does not answer."

      - alert: GtpdStalled
        expr: |
          changes(gtpd_round[2m]) == 0
          and on (job, instance) gtpd_phase{phase=~"starting|training"} == 1
        for: 8m
        labels: {severity: warning}
        annotations:
          summary: "Agent {{ $labels.agent }} has finished no round in ten minutes."

      - alert: GtpdPaused
        expr: gtpd_phase{phase="paused"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Agent {{ $labels.agent }} hears too few neighbours, and has paused."

      - alert: GtpdNeighbourDistrusted
        expr: |
          gtpd_neighbour_trust_ratio < 0.5
          and on (job, instance, neighbour) gtpd_neighbour_denied == 0
          and on (job, instance) gtpd_phase{phase="training"} == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Agent {{ $labels.agent }} distrusts agent {{ $labels.neighbour }}."

      # An edge may be kept and still count for little. One that is dropped, or out, has an alert of its own.
      - alert: GtpdNeighbourDiscounted
        expr: |
          avg_over_time(gtpd_neighbour_discounted[5m]) > 0.5
          and on (job, instance) gtpd_phase{phase="training"} == 1
          unless gtpd_neighbour_trust_ratio < 0.5
          unless gtpd_neighbour_out == 1
          unless gtpd_neighbour_denied == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "At agent {{ $labels.agent }}, agent {{ $labels.neighbour }} has under half the usual weight."

      - alert: GtpdOwnDataDiscounted
        expr: |
          avg_over_time(gtpd_discounted[5m]) > 0.5
          and on (job, instance) gtpd_phase{phase="training"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The members give agent {{ $labels.agent }} under half the usual weight."

      - alert: GtpdOutOfStep
        expr: |
          gtpd_members_in_step / gtpd_members <= 0.5
          and on (job, instance) gtpd_phase{phase="training"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Agent {{ $labels.agent }} has not held the majority's model for 15 minutes."

      - alert: GtpdMemberSignedTwice
        expr: gtpd_neighbour_out == 1 unless gtpd_neighbour_denied == 1
        labels: {severity: critical}
        annotations:
          summary: "Agent {{ $labels.agent }} has proof that agent {{ $labels.neighbour }} signed two updates."

      # An agent that fails to agree exits, and its supervisor starts it again. The window spans that gap.
      - alert: GtpdNoAgreement
        expr: |
          max_over_time(gtpd_phase{phase="agreeing"}[2m]) == 1
          unless on (job, instance) gtpd_signatures > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Agent {{ $labels.agent }} has tried to agree on one model for 15 minutes."

      # A paused agent is past this point. Distrusted neighbours never pause one, so this is their only sign.
      # Under gt-pd-c, which alone has gtpd_members, the agent itself counts and a denied member is absent.
      - alert: GtpdTooFewNeighbours
        expr: |
          (
            (
              1 + sum by (job, instance, agent) (
                gtpd_neighbour_connected * (1 - gtpd_neighbour_out) * (1 - gtpd_neighbour_discounted)
                * (gtpd_neighbour_trust_ratio >= bool 0.5 or gtpd_neighbour_connected)
              )
            ) / on (job, instance, agent) gtpd_members
            or avg by (job, instance, agent) (
              (gtpd_neighbour_connected * (gtpd_neighbour_trust_ratio >= bool 0.5) or gtpd_neighbour_connected)
              and gtpd_neighbour_denied == 0
            )
          ) <= 0.5
          and on (job, instance) gtpd_phase{phase="finished"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Half or more of agent {{ $labels.agent }}'s neighbours are absent or distrusted."

      # The 0.1 keeps the noise of a loss that is near zero from counting.
      - alert: GtpdLossDiverging
        expr: |
          avg_over_time(gtpd_loss[5m]) - avg_over_time(gtpd_loss[30m] offset 10m)
            > abs(avg_over_time(gtpd_loss[30m] offset 10m)) + 0.1
          and on (job, instance) gtpd_phase{phase="training"} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Agent {{ $labels.agent }}'s loss has more than doubled."

      - alert: GtpdModelsDiverging
        expr: avg_over_time(job:gtpd_disagreement:ratio[5m]) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agents' models are {{ $value | humanizePercentage }} of their size apart."

      - alert: GtpdCertificateExpiring
        expr: gtpd_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "Agent {{ $labels.agent }}'s certificate has less than two weeks left."
