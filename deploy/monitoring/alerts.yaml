# Prometheus alerting rules for ctrlmesh's agents and manager. They expect the scrape to add `namespace` and `pod` labels.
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
  # Leave this group out if you run no manager.
  - name: ctrlmesh-manager
    rules:
      - alert: CtrlmeshManagerHasNoLeader
        expr: absent(ctrlmesh_manager_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of ctrlmesh-manager is the leader, so new meshed pods do not start.
          description: Running pods keep working. Check the manager's pods and their log, and that they are scraped.
      - alert: CtrlmeshReconcilesFailing
        expr: sum(rate(ctrlmesh_manager_reconciles_total{result="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: ctrlmesh-manager keeps failing to reconcile a namespace.
          description: The leader's log names the namespace and the error.
      - alert: CtrlmeshManagerBehind
        expr: histogram_quantile(0.9, sum by (le) (rate(ctrlmesh_manager_queue_wait_seconds_bucket[5m]))) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Namespaces wait more than 10 s for ctrlmesh-manager, which delays new pods and handovers.
          description: Check the leader's CPU and the apiserver's latency.
      - alert: CtrlmeshHandoverStuck
        expr: time() - min by (operator_namespace, sharding_config) (ctrlmesh_manager_handover_start_timestamp_seconds) > 900
        labels: {severity: warning}
        annotations:
          summary: The handover of ShardingConfig {{ $labels.operator_namespace }}/{{ $labels.sharding_config }} has taken more than 15 minutes.
          description: Its status.waitingFor names the pods, and what each must do.
      - alert: CtrlmeshWebhookSlow
        expr: histogram_quantile(0.99, sum by (le, webhook) (rate(ctrlmesh_manager_webhook_duration_seconds_bucket{webhook!="other"}[5m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.webhook }} webhook of ctrlmesh-manager takes more than 2.5 s.
          description: A call that times out fails its write. Check the manager's CPU and the apiserver's latency.
      - alert: CtrlmeshCertificateExpiring
        expr: ctrlmesh_manager_certificate_expiry_timestamp_seconds - time() < 7 * 24 * 3600
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: The webhook certificate of {{ $labels.namespace }}/{{ $labels.pod }} expires within a week, and then no meshed pod can be created.
          description: Check the manager's log or, with cert-manager, its Certificate.
