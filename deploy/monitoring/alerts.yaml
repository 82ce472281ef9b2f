# Prometheus alerting rules for ctrlmesh agents. They expect the scrape to add `namespace` and `pod` labels.
# For the Prometheus Operator, put `groups` under the `spec` of a PrometheusRule.
groups:
  - name: ctrlmesh
    rules:
      - alert: CtrlmeshBreakerOpen
        expr: ctrlmesh_rule_open{enforcement="Enforce"} == 1
        labels: {severity: critical}
        annotations:
          summary: Rule {{ $labels.rule }} of CircuitBreaker {{ $labels.breaker }} has stopped {{ $labels.namespace }}/{{ $labels.pod }}.
          description: Find out why the operator went past the limit before you reset the breaker.
      - alert: CtrlmeshObjectCutOff
        expr: ctrlmesh_rule_open_objects{enforcement="Enforce"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} objects are no longer reconciled by {{ $labels.namespace }}/{{ $labels.pod }}."
          description: "`ctrlmesh top` names them."
      - alert: CtrlmeshThrottling
        expr: rate(ctrlmesh_rule_refused_total{enforcement="Enforce"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Rule {{ $labels.rule }} keeps refusing {{ $labels.namespace }}/{{ $labels.pod }}.
          description: Either the operator is in a loop, or the limit is too low for its normal work.
      - alert: CtrlmeshAuditWouldRefuse
        expr: rate(ctrlmesh_rule_refused_total{enforcement="Audit"}[5m]) > 0
        labels: {severity: info}
        annotations:
          summary: The Audit rule {{ $labels.rule }} would refuse {{ $labels.namespace }}/{{ $labels.pod }} if it were enforced.
          description: Nothing has been refused. The agent's log names the requests.
      - alert: CtrlmeshNotReady
        expr: ctrlmesh_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Every request of {{ $labels.namespace }}/{{ $labels.pod }} is refused.
          description: The agent's /readyz gives the reason.
      - alert: CtrlmeshLeaseLapsed
        expr: ctrlmesh_lease_lapsed == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The writes of {{ $labels.namespace }}/{{ $labels.pod }} are refused, because its agent cannot renew its Lease.
          description: The agent's log gives the error. Check that the Lease and the Role ctrlmesh:agent exist, and that ctrlmesh-manager runs.
      - alert: CtrlmeshPolicyRejected
        expr: ctrlmesh_policy_rejected == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} runs on an older policy, because the latest has an error."
          description: "`ctrlmesh check` lists the errors."
      - alert: CtrlmeshUpstreamErrors
        expr: sum by (namespace, pod, outcome) (rate(ctrlmesh_requests_total{outcome=~"upstream_error|unfilterable|lock_forbidden"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Requests of {{ $labels.namespace }}/{{ $labels.pod }} keep ending as {{ $labels.outcome }}.
          description: The agent's log gives the cause.
      - alert: CtrlmeshShardStuck
        expr: ctrlmesh_stuck{reason=~"WriteRefused|ReadNotWatched"} == 1
        labels: {severity: warning}
        annotations:
          summary: Sharding keeps {{ $labels.namespace }}/{{ $labels.pod }} from finishing its work on {{ $labels.resource }} ({{ $labels.reason }}).
          description: "`ctrlmesh status` names the object, and the lines to add to the ShardingConfig."
      - alert: CtrlmeshShardsFighting
        expr: count by (namespace, group, resource) (ctrlmesh_stuck{reason="Overwritten"}) > 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} shards in {{ $labels.namespace }} keep overwriting each other's {{ $labels.resource }}."
          description: "`ctrlmesh status` names the object and the shards."
      - alert: CtrlmeshWritesOutsideShard
        expr: rate(ctrlmesh_writes_outside_shard_total[5m]) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} keeps writing {{ $labels.resource }} that its shard does not own."
          description: "`ctrlmesh explain` says which shard may make a write."
