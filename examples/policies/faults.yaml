apiVersion: ctrlmesh.kusionstack.io/v1alpha1
kind: FaultInjection
metadata: {name: rehearsal, namespace: operators}
spec:
  selector:
    matchLabels: {app: queue-operator}
  httpFault:
    # In working hours (UTC), one ConfigMap read in ten is slow.
    - name: slow-reads
      delay: {fixedDelay: 3s, percent: "10"}
      effectiveTime: {startTime: "08:00:00", endTime: "16:00:00", daysOfWeek: [1, 2, 3, 4, 5]}
      match:
        resources:
          - {apiGroups: [""], resources: [configmaps], verbs: [get]}
    # The pod is made, but the operator is told that it was not.
    - name: lost-reply
      abort: {httpStatus: 504, percent: "20", afterCommit: true}
      match:
        resources:
          - {apiGroups: [""], resources: [pods], verbs: [create]}
    - name: relist
      watch: {expireAfter: 5m}
      match:
        resources:
          - {apiGroups: [""], resources: [services], verbs: [watch]}
---
# The other spelling: a number for percent, and resourceRules or match.relatedResources for match.resources.
apiVersion: ctrlmesh.kusionstack.io/v1alpha1
kind: FaultInjection
metadata: {name: stuck, namespace: operators}
spec:
  httpFault:
    - abort: {httpStatus: 500, percent: 100}
      resourceRules:
        - {apiGroups: [""], resources: [pods], verbs: [delete], names: [queue-0]}
    - watch: {dropAfter: 90s}
      match:
        relatedResources:
          - {apiGroups: [""], resources: [pods], verbs: [watch]}
