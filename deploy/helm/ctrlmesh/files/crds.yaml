apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: shardingconfigs.ctrlmesh.kusionstack.io
spec:
  group: ctrlmesh.kusionstack.io
  names:
    categories:
    - ctrlmesh
    kind: ShardingConfig
    plural: shardingconfigs
    shortNames:
    - shard
    singular: shardingconfig
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.controller.leaderElectionName
      name: Lock
      type: string
    - jsonPath: .spec.root.targetStatefulSet
      name: StatefulSet
      type: string
    - jsonPath: .spec.root.targetDeployment
      name: Deployment
      type: string
    - jsonPath: .status.root.shardingSize
      name: Shards
      type: integer
    - jsonPath: .status.conditions[?(@.type=="InSync")].status
      name: InSync
      type: string
    - jsonPath: .status.rollout.phase
      name: Rollout
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Limits what an operator's pods see to one shard of the cluster.
        properties:
          spec:
            description: One shard, or with `root` a plan that yields several.
            properties:
              controller:
                description: The operator's leader election.
                nullable: true
                properties:
                  leaderElectionName:
                    description: "The name of the operator's leader lock. Each shard gets its own: the name, \"---\", and the shard's name."
                    nullable: true
                    type: string
                  locks:
                    description: >-
                      More locks, or the same with a namespace or resource. Each shard gets its own
                      of each.
                    items:
                      description: A leader lock, or several whose names begin alike.
                      properties:
                        name:
                          description: >-
                            The name that the operator uses. If it ends in "*", every name that begins with
                            the rest.
                          type: string
                        namespace:
                          description: The namespace that it is in. With none, any.
                          nullable: true
                          type: string
                        resource:
                          description: |-
                            What it is kept in, as PLURAL or PLURAL.GROUP: leases, configmaps, endpoints, kopfpeerings, clusterkopfpeerings
                            or another custom resource. With none, a Lease, or a ConfigMap or Endpoints that is used as a lock.
                          nullable: true
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                type: object
              fenceWrites:
                description: |-
                  Whether a shard is refused the writes that are another shard's to make. The default is true. With false
                  they pass, and are counted.
                nullable: true
                type: boolean
              filter:
                description: |-
                  Who leaves out other shards' objects. With Labels, ctrlmesh-manager labels the resources that the limits
                  name, and the apiserver filters them once it has. An edit applies at once, and changes nothing that pods see.
                enum:
                - Agent
                - Labels
                type: string
              handover:
                description: >-
                  How running pods take up an edit that changes their shard. Needs
                  ctrlmesh-manager.
                enum:
                - Restart
                - Live
                type: string
              limits:
                description: What the shard sees. An object must meet every limit that matches its resource.
                items:
                  description: A condition that objects of some resources must meet to be in the shard.
                  properties:
                    clusters:
                      description: >-
                        The clusters in which they are limited. With none, in all. The pod's own is
                        "home".
                      items:
                        type: string
                      type: array
                    objectSelector:
                      description: "Always rejected: the field is called selector."
                      enum:
                      - "none: rename objectSelector to selector"
                      x-kubernetes-preserve-unknown-fields: true
                    relateResources:
                      description: The resources that are limited. With none, all are.
                      items:
                        description: Resources, named as in RBAC. An empty list matches everything.
                        properties:
                          apiGroups:
                            description: "API groups: \"\" is the core group, and \"*\" is any."
                            items:
                              type: string
                            type: array
                          resources:
                            description: Plural resource names, or "*".
                            items:
                              type: string
                            type: array
                        type: object
                      type: array
                    selector:
                      description: |-
                        The objects that are in the shard. The keys ctrlmesh.kusionstack.io/namespace, /shard-hash, /bucket
                        and /control are computed from an object's namespace, /object-bucket from its name or its controller's, and
                        /cluster is its cluster; any other key is one of its labels.
                      nullable: true
                      properties:
                        matchExpressions:
                          description: Requirements that must all hold.
                          items:
                            description: A condition on one label.
                            properties:
                              key:
                                description: The label's key.
                                type: string
                              operator:
                                description: How the label relates to `values`.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: Required for In and NotIn; must be empty for Exists and DoesNotExist.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must have exactly these values.
                          type: object
                      type: object
                  type: object
                type: array
              root:
                description: "Makes this a root: it selects no pod itself, and yields a ShardingConfig for each shard."
                nullable: true
                properties:
                  auto:
                    description: The shards that divide the other namespaces by hash.
                    nullable: true
                    properties:
                      by:
                        description: What is divided.
                        enum:
                        - Namespace
                        - Object
                        type: string
                      everyShardReplicas:
                        description: How many pods hold each. The default is 1.
                        format: int32
                        maximum: 1000.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                      followReplicas:
                        description: |-
                          Have as many shards as the workload's replicas fill, so that kubectl scale or an autoscaler is all it takes.
                          Needs ctrlmesh-manager.
                        type: boolean
                      shardingSize:
                        description: |-
                          How many shards there are, besides the canary: up to 32, or 256 with the strategy Consistent. Give this or
                          followReplicas.
                        format: int32
                        maximum: 256.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                      strategy:
                        description: |-
                          How namespaces are divided. Modulo is controller-mesh's way. Consistent is even for any number of shards, and
                          moves the fewest namespaces when that number changes. The default is Consistent with followReplicas or by: Object,
                          else Modulo.
                        enum:
                        - Modulo
                        - Consistent
                        nullable: true
                        type: string
                    type: object
                  canary:
                    description: A shard for chosen namespaces, held by the first pods.
                    nullable: true
                    properties:
                      inNamespaces:
                        description: Its namespaces, by name.
                        items:
                          type: string
                        type: array
                      inShardHash:
                        description: "Its namespaces, by hash: \"0\" to \"31\"."
                        items:
                          type: string
                        type: array
                      replicas:
                        description: How many pods hold it. With 0, its namespaces stay with the other shards.
                        format: int32
                        maximum: 1000.0
                        minimum: 0.0
                        type: integer
                    required:
                    - replicas
                    type: object
                  disable:
                    description: Yield no children.
                    type: boolean
                  prefix:
                    description: Children are named PREFIX-0-canary, PREFIX-1-normal, PREFIX-2-normal and so on.
                    type: string
                  resourceSelector:
                    description: The limits of each child, before its share of the namespaces is added to each.
                    items:
                      description: A condition that objects of some resources must meet to be in the shard.
                      properties:
                        clusters:
                          description: >-
                            The clusters in which they are limited. With none, in all. The pod's own is
                            "home".
                          items:
                            type: string
                          type: array
                        objectSelector:
                          description: "Always rejected: the field is called selector."
                          enum:
                          - "none: rename objectSelector to selector"
                          x-kubernetes-preserve-unknown-fields: true
                        relateResources:
                          description: The resources that are limited. With none, all are.
                          items:
                            description: Resources, named as in RBAC. An empty list matches everything.
                            properties:
                              apiGroups:
                                description: "API groups: \"\" is the core group, and \"*\" is any."
                                items:
                                  type: string
                                type: array
                              resources:
                                description: Plural resource names, or "*".
                                items:
                                  type: string
                                type: array
                            type: object
                          type: array
                        selector:
                          description: |-
                            The objects that are in the shard. The keys ctrlmesh.kusionstack.io/namespace, /shard-hash, /bucket
                            and /control are computed from an object's namespace, /object-bucket from its name or its controller's, and
                            /cluster is its cluster; any other key is one of its labels.
                          nullable: true
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                description: A condition on one label.
                                properties:
                                  key:
                                    description: The label's key.
                                    type: string
                                  operator:
                                    description: How the label relates to `values`.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: Required for In and NotIn; must be empty for Exists and DoesNotExist.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must have exactly these values.
                              type: object
                          type: object
                      type: object
                    type: array
                  rollout:
                    description: >-
                      Takes a new revision of the workload to the canary first, then shard by shard.
                      Needs ctrlmesh-manager.
                    nullable: true
                    properties:
                      analysis:
                        description: How each shard is judged before the next one is updated.
                        properties:
                          checkFailedTimes:
                            description: >-
                              The rollout fails when this many checks of one step have failed. The default is
                              2.
                            format: int32
                            maximum: 10000.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                          checkIntervalSeconds:
                            description: The least time between two checks. The default is 30.
                            format: int32
                            maximum: 86400.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                          checkPassedTimes:
                            description: >-
                              A shard passes when this many checks have, with no failure between them. The
                              default is 4.
                            format: int32
                            maximum: 10000.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                          metrics:
                            description: "What is checked. With none: errorRate up to 0.05, deleteRate up to 3, and no openBreakers or restarts."
                            items:
                              description: A figure, and the range that it must stay in.
                              properties:
                                max:
                                  description: The highest value that passes.
                                  nullable: true
                                  type: number
                                min:
                                  description: The lowest value that passes.
                                  nullable: true
                                  type: number
                                name:
                                  description: >-
                                    errorRate, writeRate, deleteRate, openBreakers or restarts; with a query, any
                                    other name.
                                  type: string
                                query:
                                  description: >-
                                    PromQL, for the manager's Prometheus. $namespace, $shard, $pods, $revision and
                                    $interval are filled in.
                                  nullable: true
                                  type: string
                              required:
                              - name
                              type: object
                            type: array
                          minWrites:
                            description: No check passes until the canary has made this many writes. The default is 0.
                            format: int32
                            maximum: 2147483647.0
                            minimum: 0.0
                            type: integer
                        type: object
                      approval:
                        description: Where to wait for `ctrlmesh rollout promote`. The default is Never.
                        enum:
                        - Never
                        - AfterCanary
                        - AfterEachShard
                        type: string
                      dryRunShared:
                        description: >-
                          Until the rollout is complete, the canary's writes to objects that every shard
                          sees are dry runs.
                        type: boolean
                      progressDeadlineSeconds:
                        description: >-
                          How long a shard may go without passing a check before the rollout fails. The
                          default is 600.
                        format: int32
                        maximum: 86400.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                      rehearsal:
                        description: |-
                          Before any shard gets a new revision, plan it. If it would delete anything or change too much, or the plan
                          cannot tell, wait for `ctrlmesh rollout promote`.
                        nullable: true
                        properties:
                          maxChanges:
                            description: >-
                              How many objects the revision may create or change with no approval. With none,
                              any number.
                            format: int32
                            maximum: 2147483647.0
                            minimum: 0.0
                            nullable: true
                            type: integer
                          settleSeconds:
                            description: >-
                              For how long each shadow must do nothing new. The default is 20. They get five
                              minutes more than this in all.
                            format: int32
                            maximum: 86400.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                        type: object
                    type: object
                  targetDeployment:
                    description: "Instead of targetStatefulSet: the Deployment whose pods are given to the shards. Needs ctrlmesh-manager."
                    type: string
                  targetStatefulSet:
                    description: >-
                      The StatefulSet whose pods are given to the shards, in the order of their
                      ordinals.
                    type: string
                required:
                - prefix
                type: object
              selector:
                description: >-
                  The pods of this namespace that hold the shard. On a root, it narrows the
                  selector of each child.
                nullable: true
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      description: A condition on one label.
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How the label relates to `values`.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: Required for In and NotIn; must be empty for Exists and DoesNotExist.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must have exactly these values.
                    type: object
                type: object
              shared:
                description: >-
                  Objects that every shard sees, whatever the limits say. Every shard may create
                  and update the namespaced ones.
                items:
                  description: Objects that every shard sees. An empty list matches everything.
                  properties:
                    allow:
                      description: |-
                        More writes that every shard may make to them. With Delete, an operator that sweeps up what it takes for
                        orphans deletes the other shards' objects.
                      items:
                        description: >-
                          Delete covers deletecollection and eviction. Status is a write to the status
                          subresource.
                        enum:
                        - Delete
                        - Status
                        type: string
                      type: array
                    apiGroups:
                      description: "API groups: \"\" is the core group, and \"*\" is any."
                      items:
                        type: string
                      type: array
                    clusters:
                      description: Clusters, or "*". The pod's own is "home".
                      items:
                        type: string
                      type: array
                    namespaces:
                      description: Namespaces, or "*".
                      items:
                        type: string
                      type: array
                    resources:
                      description: Plural resource names, or "*".
                      items:
                        type: string
                      type: array
                  type: object
                type: array
              webhook:
                description: |-
                  The operator's admission webhook. Pods that are created with this pass each call on to the shard that owns
                  its object. Needs ctrlmesh-manager.
                nullable: true
                properties:
                  certDir:
                    description: The directory that holds its tls.crt and tls.key, on a volume.
                    type: string
                  port:
                    description: The port that it listens on.
                    format: int32
                    maximum: 65535.0
                    minimum: 1.0
                    type: integer
                required:
                - certDir
                - port
                type: object
            type: object
          status:
            description: What has been made of a ShardingConfig.
            nullable: true
            properties:
              conditions:
                description: >-
                  Valid, InSync, Settled, LockRequested and LocksPerShard; on a root also Planned
                  and ReplicasFit. Each is True when all is well.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              labelled:
                description: "With the filter Labels: the resources whose backfill is complete, which the apiserver now filters."
                items:
                  description: A resource whose labels agents may rely on.
                  properties:
                    resource:
                      description: Its plural and group, as in deployments.apps.
                      type: string
                    since:
                      description: The resourceVersion from which on no object's labels are wrong.
                      type: string
                  required:
                  - resource
                  - since
                  type: object
                type: array
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                nullable: true
                type: integer
              outdatedPods:
                description: The pods that still have an older shard than a new pod would get.
                items:
                  type: string
                type: array
              rollout:
                description: Set on a root that has a rollout.
                nullable: true
                properties:
                  checks:
                    description: The checks of the last of updatedShards.
                    properties:
                      failed:
                        default: 0
                        description: How many have failed.
                        format: int32
                        type: integer
                      lastTime:
                        description: When the last one was made, or else when the step began.
                        format: date-time
                        nullable: true
                        type: string
                      passed:
                        default: 0
                        description: How many have passed since the last failure.
                        format: int32
                        type: integer
                      readings:
                        description: What the last one found.
                        items:
                          description: One metric in one check.
                          properties:
                            message:
                              description: Its value and shard, or why it has none.
                              type: string
                            name:
                              description: The metric's name.
                              type: string
                            result:
                              description: What came of it.
                              enum:
                              - Passed
                              - NoData
                              - Failed
                              type: string
                          required:
                          - message
                          - name
                          - result
                          type: object
                        type: array
                      stalledSeconds:
                        default: 0
                        description: >-
                          For how long none has passed. Time without a manager, or in a handover, is left
                          out.
                        format: int32
                        type: integer
                    type: object
                  failure:
                    description: Why newRevision was rolled back.
                    nullable: true
                    type: string
                  message:
                    description: What it waits for.
                    type: string
                  newRevision:
                    description: The revision that is being rolled out, or that was rolled back.
                    nullable: true
                    type: string
                  observedCommand:
                    description: >-
                      The last value of the annotation ctrlmesh.kusionstack.io/rollout that the
                      manager has seen.
                    nullable: true
                    type: string
                  phase:
                    default: Stable
                    description: What is going on.
                    enum:
                    - Stable
                    - Pending
                    - Updating
                    - Analyzing
                    - AwaitingApproval
                    - RollingBack
                    - RolledBack
                    type: string
                  promotedFully:
                    description: "Set by `ctrlmesh rollout promote --full`: the remaining shards are updated with no analysis or approval."
                    type: boolean
                  rehearsal:
                    description: The plan of newRevision, if the root asks for one.
                    nullable: true
                    properties:
                      change:
                        default: 0
                        description: How many it would change.
                        format: int64
                        type: integer
                      create:
                        default: 0
                        description: How many objects the revision would create.
                        format: int64
                        type: integer
                      delete:
                        default: 0
                        description: How many it would delete.
                        format: int64
                        type: integer
                      reason:
                        description: Why it needs approval.
                        nullable: true
                        type: string
                      result:
                        default: Running
                        description: What has come of it.
                        enum:
                        - Running
                        - Passed
                        - Held
                        - Approved
                        type: string
                    type: object
                  since:
                    description: When the phase began.
                    format: date-time
                    nullable: true
                    type: string
                  stableRevision:
                    default: ""
                    description: >-
                      The approved revision of every shard that is not in updatedShards. A revision
                      is a hash of a pod template.
                    type: string
                  startedAt:
                    description: When the rollout of newRevision, or of the last revision, began.
                    format: date-time
                    nullable: true
                    type: string
                  traffic:
                    description: What the built-in metrics are computed from.
                    properties:
                      counted:
                        additionalProperties:
                          description: Counts of requests. Those for Leases are left out.
                          properties:
                            deletes:
                              default: 0
                              description: The objects that they removed.
                              format: int64
                              type: integer
                            errors:
                              default: 0
                              description: Those that failed.
                              format: int64
                              type: integer
                            millis:
                              default: 0
                              description: The time that they were counted over, in milliseconds.
                              format: int64
                              type: integer
                            requests:
                              default: 0
                              description: All requests.
                              format: int64
                              type: integer
                            writes:
                              default: 0
                              description: Writes, deletes included.
                              format: int64
                              type: integer
                          type: object
                        description: How much of each agent's own tally is in those, by its pod's UID.
                        type: object
                      stable:
                        default:
                          deletes: 0
                          errors: 0
                          millis: 0
                          requests: 0
                          writes: 0
                        description: By the pods of the stable revision, in all shards together.
                        properties:
                          deletes:
                            default: 0
                            description: The objects that they removed.
                            format: int64
                            type: integer
                          errors:
                            default: 0
                            description: Those that failed.
                            format: int64
                            type: integer
                          millis:
                            default: 0
                            description: The time that they were counted over, in milliseconds.
                            format: int64
                            type: integer
                          requests:
                            default: 0
                            description: All requests.
                            format: int64
                            type: integer
                          writes:
                            default: 0
                            description: Writes, deletes included.
                            format: int64
                            type: integer
                        type: object
                      updated:
                        additionalProperties:
                          description: Counts of requests. Those for Leases are left out.
                          properties:
                            deletes:
                              default: 0
                              description: The objects that they removed.
                              format: int64
                              type: integer
                            errors:
                              default: 0
                              description: Those that failed.
                              format: int64
                              type: integer
                            millis:
                              default: 0
                              description: The time that they were counted over, in milliseconds.
                              format: int64
                              type: integer
                            requests:
                              default: 0
                              description: All requests.
                              format: int64
                              type: integer
                            writes:
                              default: 0
                              description: Writes, deletes included.
                              format: int64
                              type: integer
                          type: object
                        description: By the pods of the new revision, for each shard.
                        type: object
                    type: object
                  updatedShards:
                    description: >-
                      The shards whose approved revision is newRevision, in the order in which they
                      got it.
                    items:
                      type: string
                    type: array
                  workload:
                    default: ""
                    description: The workload, as Kind/name.
                    type: string
                type: object
              root:
                description: Set on a root.
                nullable: true
                properties:
                  childShardingConfigs:
                    description: The names of its children.
                    items:
                      type: string
                    type: array
                  scaling:
                    description: "With followReplicas: how far the shards have followed the workload."
                    nullable: true
                    properties:
                      pendingSince:
                        description: Since when the workload has had enough replicas for more shards.
                        format: date-time
                        nullable: true
                        type: string
                      recentChanges:
                        description: >-
                          When the number of shards last changed. Each recent change makes the next
                          scale-out wait longer.
                        items:
                          description: >-
                            Time is a wrapper around time.Time which supports correct marshaling to YAML
                            and JSON.  Wrappers are provided for many of the factory methods that the time
                            package offers.
                          format: date-time
                          type: string
                        type: array
                      replicas:
                        default: 0
                        description: The number of replicas that the shards are made for.
                        format: int32
                        type: integer
                    type: object
                  shardingSize:
                    description: How many shards it has, besides the canary.
                    format: int32
                    nullable: true
                    type: integer
                  slots:
                    description: "With targetDeployment: the shard of each pod."
                    items:
                      description: A pod's place in a shard.
                      properties:
                        podName:
                          description: The pod's name.
                          type: string
                        podUID:
                          description: The pod's UID.
                          type: string
                        shard:
                          description: The child's name.
                          type: string
                      required:
                      - podName
                      - podUID
                      - shard
                      type: object
                    type: array
                type: object
              waitingFor:
                description: The pods that a handover waits for, up to 500.
                items:
                  description: A pod that has yet to do its part in a handover.
                  properties:
                    message:
                      description: Why it has not.
                      type: string
                    podName:
                      description: The pod's name. It may have been deleted, and still be running.
                      type: string
                    step:
                      description: What it must do next.
                      enum:
                      - Fence
                      - Stop
                      - Start
                      - Switch
                      - Relist
                      type: string
                  required:
                  - message
                  - podName
                  - step
                  type: object
                type: array
              webhookShards:
                description: "With spec.webhook: the ready pods that calls are passed on to. A root lists those of all its children."
                items:
                  description: The ready pods that hold one version of a shard.
                  properties:
                    holds:
                      description: That version, for agents to read.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    pods:
                      description: The pods.
                      items:
                        description: A pod that can answer webhook calls.
                        properties:
                          agent:
                            description: How its agent is called. A pod that is older than spec.webhook has none.
                            nullable: true
                            properties:
                              certificate:
                                description: The SHA-256 of the certificate that it must show, in hexadecimal.
                                type: string
                              port:
                                description: The port to dial.
                                format: int32
                                type: integer
                            required:
                            - certificate
                            - port
                            type: object
                          handingOver:
                            description: Whether a handover keeps it from writing to some of its shard.
                            type: boolean
                          podIP:
                            description: Its address.
                            type: string
                          podName:
                            description: The pod's name.
                            type: string
                        required:
                        - podIP
                        - podName
                        type: object
                      type: array
                  required:
                  - holds
                  - pods
                  type: object
                type: array
            type: object
        required:
        - spec
        title: ShardingConfig
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: circuitbreakers.ctrlmesh.kusionstack.io
spec:
  group: ctrlmesh.kusionstack.io
  names:
    categories:
    - ctrlmesh
    kind: CircuitBreaker
    plural: circuitbreakers
    shortNames:
    - cbk
    singular: circuitbreaker
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.writes
      name: Writes
      type: string
    - jsonPath: .status.targetStatus[*].limitingSnapshots[?(@.state=="Opened")].name
      name: Open
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Limits the rate of an operator's requests, and stops it when it runs away.
        properties:
          spec:
            description: Rate limits, breakers and a switch for all writes.
            properties:
              leaderElectionName:
                description: |-
                  The name of the operator's leader lock, if no ShardingConfig gives it. No rule applies to the lock,
                  and under DryRun "---dryrun" is added to its name.
                nullable: true
                type: string
              rateLimitings:
                description: >-
                  The rules. Of those that match a request, only the ones with the most specific
                  pattern apply.
                items:
                  description: "A rule: some requests, and the rate at which they may pass."
                  properties:
                    bucket:
                      description: |-
                        The rate. A request takes a token, and a delete one for each object that it removes. Under Normal, a write
                        that is rejected takes none. ForceOpened and ForceClosed need no bucket.
                      nullable: true
                      properties:
                        burst:
                          description: How many tokens it starts with, and holds at most.
                          format: int64
                          maximum: 4294967295.0
                          minimum: 0.0
                          type: integer
                        interval:
                          description: A duration, such as 500ms or 1h30m.
                          pattern: ^\+?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                          type: string
                        limit:
                          description: How many tokens it gains every interval, evenly.
                          format: int64
                          maximum: 4294967295.0
                          minimum: 0.0
                          type: integer
                      required:
                      - burst
                      - interval
                      - limit
                      type: object
                    enforcement:
                      description: >-
                        Audit counts and logs what the rule would refuse, and lets it pass. The default
                        is Enforce.
                      enum:
                      - Enforce
                      - Audit
                      type: string
                    exemptSelector:
                      description: Leaves out the objects whose labels match.
                      nullable: true
                      properties:
                        matchExpressions:
                          description: Requirements that must all hold.
                          items:
                            description: A condition on one label.
                            properties:
                              key:
                                description: The label's key.
                                type: string
                              operator:
                                description: How the label relates to `values`.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: Required for In and NotIn; must be empty for Exists and DoesNotExist.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must have exactly these values.
                          type: object
                      type: object
                    name:
                      description: Names the rule in refusals, metrics and status. Unique within the resource.
                      type: string
                    objectSelector:
                      description: Covers only the objects whose labels match. With none, every object.
                      nullable: true
                      properties:
                        matchExpressions:
                          description: Requirements that must all hold.
                          items:
                            description: A condition on one label.
                            properties:
                              key:
                                description: The label's key.
                                type: string
                              operator:
                                description: How the label relates to `values`.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: Required for In and NotIn; must be empty for Exists and DoesNotExist.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must have exactly these values.
                          type: object
                      type: object
                    ownObjectsFreeFor:
                      description: |-
                        For how long after the operator has created an object it may delete it for free, under Normal.
                        The default is 10m, and 0s turns this off.
                      nullable: true
                      pattern: ^\+?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                      type: string
                    perObject:
                      description: >-
                        Give each object a bucket of its own, so that one hot loop does not stop the
                        others.
                      type: boolean
                    properties:
                      additionalProperties:
                        type: string
                      description: Further settings. statusCode replaces 429 as the code of a refusal.
                      type: object
                    recoverPolicy:
                      description: How an open breaker closes again. The default is Manual.
                      nullable: true
                      properties:
                        sleepingWindowSize:
                          description: How long the breaker stays open, such as 15m.
                          nullable: true
                          pattern: ^\+?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                          type: string
                        type:
                          description: |-
                            Manual waits for a new value in the annotation ctrlmesh.kusionstack.io/reset.
                            SleepingWindow waits for sleepingWindowSize.
                          enum:
                          - Manual
                          - SleepingWindow
                          type: string
                      required:
                      - type
                      type: object
                    resourceRules:
                      description: The requests to the apiserver that the rule covers.
                      items:
                        description: >-
                          Requests to the apiserver. A request must match every list; an empty list
                          matches everything.
                        properties:
                          apiGroups:
                            description: "API groups, as in RBAC: \"\" is the core group, and \"*\" is any."
                            items:
                              type: string
                            type: array
                          clusters:
                            description: Clusters, or "*". The pod's own is "home".
                            items:
                              type: string
                            type: array
                          names:
                            description: Names of objects, or "*".
                            items:
                              type: string
                            type: array
                          namespaces:
                            description: Namespaces, or "*".
                            items:
                              type: string
                            type: array
                          resources:
                            description: >-
                              Plural resource names, or "*". "pods" covers its subresources; "pods/status"
                              and "*/status" name one.
                            items:
                              type: string
                            type: array
                          verbs:
                            description: >-
                              Any of get, list, watch, create, update, patch, delete and deletecollection, or
                              "*".
                            items:
                              type: string
                            type: array
                        type: object
                      type: array
                    restRules:
                      description: The requests to other hosts that the rule covers.
                      items:
                        description: Requests to a host outside the cluster.
                        properties:
                          method:
                            description: The HTTP method. With none, any.
                            type: string
                          url:
                            description: The URL. It may end in "/*".
                            type: string
                        required:
                        - url
                        type: object
                      type: array
                    triggerPolicy:
                      description: What a rule does.
                      enum:
                      - Normal
                      - LimiterOnly
                      - ForceOpened
                      - ForceClosed
                      nullable: true
                      type: string
                  required:
                  - name
                  type: object
                type: array
              selector:
                description: The pods of this namespace that it applies to. With none, every meshed pod.
                nullable: true
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      description: A condition on one label.
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How the label relates to `values`.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: Required for In and NotIn; must be empty for Exists and DoesNotExist.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must have exactly these values.
                    type: object
                type: object
              trafficInterceptRules:
                description: Hosts outside the cluster that may or may not be called.
                items:
                  description: Hosts outside the cluster that may or may not be called.
                  properties:
                    contentType:
                      description: How hosts are listed.
                      enum:
                      - Normal
                      - Regexp
                      nullable: true
                      type: string
                    contents:
                      description: The hosts.
                      items:
                        type: string
                      type: array
                    interceptType:
                      description: >-
                        Blacklist refuses what matches. Once any Whitelist exists, what matches no rule
                        is refused.
                      enum:
                      - Whitelist
                      - Blacklist
                      type: string
                    methods:
                      description: The HTTP methods. With none, any.
                      items:
                        type: string
                      type: array
                    name:
                      description: Names the rule in refusals.
                      type: string
                  required:
                  - interceptType
                  - name
                  type: object
                type: array
              writes:
                description: >-
                  Paused refuses every write. DryRun sends each as a server-side dry run. The
                  default is Allowed.
                enum:
                - Allowed
                - Paused
                - DryRun
                type: string
            type: object
          status:
            description: The status of a CircuitBreaker.
            nullable: true
            properties:
              buckets:
                description: >-
                  The buckets that are not full. A new pod, and a new leader, starts from the
                  level of its shard or workload.
                items:
                  description: The lowest level of one bucket among the pods that can take each other's place.
                  properties:
                    at:
                      description: When it held them.
                      format: date-time
                      type: string
                    burst:
                      description: Its size then.
                      format: int64
                      type: integer
                    cluster:
                      description: The cluster that it is for, unless that is the pod's own.
                      type: string
                    podUID:
                      description: The UID of the pod that reported it, which may have gone since.
                      type: string
                    reset:
                      description: The value that the reset annotation had then.
                      nullable: true
                      type: string
                    rule:
                      description: The rule's name.
                      type: string
                    shard:
                      description: The shard whose pods take it over.
                      nullable: true
                      type: string
                    tokens:
                      description: The tokens that it held.
                      format: int64
                      type: integer
                    workload:
                      description: "Without a shard: the workload whose pods do, as Kind/name. With neither, pods that have no controller do."
                      nullable: true
                      type: string
                  required:
                  - at
                  - burst
                  - podUID
                  - rule
                  - tokens
                  type: object
                type: array
              conditions:
                description: >-
                  Valid and InSync; on a CircuitBreaker that has Audit rules also AuditClosed.
                  Each is True when all is well.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              currentSpecHash:
                description: A hash of the spec, to compare with each pod's configHash.
                nullable: true
                type: string
              lastUpdatedTime:
                description: When this status last changed.
                format: date-time
                nullable: true
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                nullable: true
                type: integer
              open:
                description: >-
                  The breakers that are open. Each holds for every pod of its shard, new ones
                  included.
                items:
                  description: A rule whose bucket has run out in some pod.
                  properties:
                    cluster:
                      description: The cluster that it is for, unless that is the pod's own.
                      type: string
                    podName:
                      description: The pod that first reported it, which may have gone since.
                      type: string
                    reset:
                      description: The value that the reset annotation had then.
                      nullable: true
                      type: string
                    rule:
                      description: The rule's name.
                      type: string
                    shard:
                      description: The shard that it is open for. With none, it is open for every selected pod.
                      nullable: true
                      type: string
                    since:
                      description: When it opened. A sleeping window counts from here.
                      format: date-time
                      type: string
                  required:
                  - podName
                  - rule
                  - since
                  type: object
                type: array
              targetStatus:
                description: >-
                  One entry for each selected pod, up to 500. Of more, those that are behind come
                  first.
                items:
                  description: What one pod holds, and the state of its breakers.
                  properties:
                    configHash:
                      description: A hash of the spec that the pod enforces.
                      nullable: true
                      type: string
                    limitingSnapshots:
                      description: >-
                        One entry for each rule. With over 256 rules in the pod, or over 1,000 entries
                        in the status, only open ones.
                      items:
                        description: The state of one rule's breaker in one pod.
                        properties:
                          auditState:
                            description: Whether a breaker refuses requests.
                            enum:
                            - Opened
                            - Closed
                            nullable: true
                            type: string
                          cluster:
                            description: The cluster that it is for, unless that is the pod's own.
                            type: string
                          lastTransitionTime:
                            description: When the state last changed.
                            format: date-time
                            nullable: true
                            type: string
                          name:
                            description: The rule's name.
                            type: string
                          state:
                            description: Opened refuses the rule's requests; Closed lets them pass.
                            enum:
                            - Opened
                            - Closed
                            type: string
                        required:
                        - name
                        - state
                        type: object
                      type: array
                    message:
                      description: Why the pod is not up to date, if it is not.
                      nullable: true
                      type: string
                    podIP:
                      description: The pod's address.
                      nullable: true
                      type: string
                    podName:
                      description: The pod's name.
                      nullable: true
                      type: string
                  type: object
                type: array
            type: object
        required:
        - spec
        title: CircuitBreaker
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: faultinjections.ctrlmesh.kusionstack.io
spec:
  group: ctrlmesh.kusionstack.io
  names:
    categories:
    - ctrlmesh
    kind: FaultInjection
    plural: faultinjections
    shortNames:
    - fj
    singular: faultinjection
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.disabled
      name: Disabled
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Delays or fails some of an operator's requests, to rehearse failure.
        properties:
          spec:
            description: Delays and failures to inject.
            properties:
              disabled:
                description: Inject nothing.
                type: boolean
              httpFault:
                description: The faults. Delays add up, and the first abort wins.
                items:
                  description: A fault, and the requests that it strikes.
                  properties:
                    abort:
                      description: Fails requests.
                      nullable: true
                      properties:
                        afterCommit:
                          description: Let a write take effect first, and then report that it failed.
                          type: boolean
                        httpStatus:
                          description: The status code to answer with.
                          format: int32
                          maximum: 599.0
                          minimum: 200.0
                          type: integer
                        percent:
                          description: The share of matching requests, from 0 to 100. The default is 100.
                          maximum: 100.0
                          minimum: 0.0
                          not:
                            maxLength: 0
                            maximum: 0.0
                            minLength: 1
                            minimum: 1.0
                          pattern: ^0*(100(\.0*)?|[0-9]{1,2}(\.[0-9]*)?|\.[0-9]+)$
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - httpStatus
                      type: object
                    delay:
                      description: Holds requests back.
                      nullable: true
                      properties:
                        fixedDelay:
                          description: For how long, such as 2s.
                          pattern: ^\+?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                          type: string
                        percent:
                          description: The share of matching requests, from 0 to 100. The default is 100.
                          maximum: 100.0
                          minimum: 0.0
                          not:
                            maxLength: 0
                            maximum: 0.0
                            minLength: 1
                            minimum: 1.0
                          pattern: ^0*(100(\.0*)?|[0-9]{1,2}(\.[0-9]*)?|\.[0-9]+)$
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - fixedDelay
                      type: object
                    effectiveTime:
                      description: When the fault is active. With none, always.
                      nullable: true
                      properties:
                        daysOfMonth:
                          description: Days of the month, from 1 to 31.
                          items:
                            format: int32
                            maximum: 31.0
                            minimum: 1.0
                            type: integer
                          type: array
                        daysOfWeek:
                          description: Days of the week, from 0 (Sunday) to 6.
                          items:
                            format: int32
                            maximum: 6.0
                            minimum: 0.0
                            type: integer
                          type: array
                        endTime:
                          description: >-
                            The time of day at which it ends. If that is before startTime, the window spans
                            midnight.
                          nullable: true
                          type: string
                        months:
                          description: Months, from 1 to 12.
                          items:
                            format: int32
                            maximum: 12.0
                            minimum: 1.0
                            type: integer
                          type: array
                        startTime:
                          description: The time of day at which it starts, as HH:MM:SS.
                          nullable: true
                          type: string
                      type: object
                    match:
                      description: "The requests: either {resources, httpMatch}, or a list of {method, url}."
                      items:
                        description: Requests to another host, by URL.
                        properties:
                          method:
                            description: The HTTP method. With none, any.
                            nullable: true
                            type: string
                          url:
                            description: The URL, in which "*" stands for any text.
                            type: string
                        required:
                        - url
                        type: object
                      not:
                        maxItems: 0
                        maxProperties: 0
                        minItems: 1
                        minProperties: 1
                      properties:
                        httpMatch:
                          description: Requests to other hosts.
                          items:
                            description: Requests to another host. Every part that is given must match.
                            properties:
                              headers:
                                description: Headers that the request must have.
                                items:
                                  description: A header that a request must have.
                                  properties:
                                    name:
                                      description: Its name.
                                      type: string
                                    value:
                                      description: Its value. With none, any.
                                      nullable: true
                                      type: string
                                  required:
                                  - name
                                  type: object
                                type: array
                              host:
                                description: The host.
                                nullable: true
                                properties:
                                  exact:
                                    description: The text itself.
                                    nullable: true
                                    type: string
                                  regex:
                                    description: A regular expression that it matches.
                                    nullable: true
                                    type: string
                                type: object
                              method:
                                description: The HTTP method.
                                nullable: true
                                type: string
                              path:
                                description: The path.
                                nullable: true
                                properties:
                                  exact:
                                    description: The text itself.
                                    nullable: true
                                    type: string
                                  regex:
                                    description: A regular expression that it matches.
                                    nullable: true
                                    type: string
                                type: object
                            type: object
                          type: array
                        relatedResources:
                          description: Another spelling of resources.
                          items:
                            description: >-
                              Requests to the apiserver. A request must match every list; an empty list
                              matches everything.
                            properties:
                              apiGroups:
                                description: "API groups, as in RBAC: \"\" is the core group, and \"*\" is any."
                                items:
                                  type: string
                                type: array
                              clusters:
                                description: Clusters, or "*". The pod's own is "home".
                                items:
                                  type: string
                                type: array
                              names:
                                description: Names of objects, or "*".
                                items:
                                  type: string
                                type: array
                              namespaces:
                                description: Namespaces, or "*".
                                items:
                                  type: string
                                type: array
                              resources:
                                description: >-
                                  Plural resource names, or "*". "pods" covers its subresources; "pods/status"
                                  and "*/status" name one.
                                items:
                                  type: string
                                type: array
                              verbs:
                                description: >-
                                  Any of get, list, watch, create, update, patch, delete and deletecollection, or
                                  "*".
                                items:
                                  type: string
                                type: array
                            type: object
                          type: array
                        resources:
                          description: Requests to the apiserver.
                          items:
                            description: >-
                              Requests to the apiserver. A request must match every list; an empty list
                              matches everything.
                            properties:
                              apiGroups:
                                description: "API groups, as in RBAC: \"\" is the core group, and \"*\" is any."
                                items:
                                  type: string
                                type: array
                              clusters:
                                description: Clusters, or "*". The pod's own is "home".
                                items:
                                  type: string
                                type: array
                              names:
                                description: Names of objects, or "*".
                                items:
                                  type: string
                                type: array
                              namespaces:
                                description: Namespaces, or "*".
                                items:
                                  type: string
                                type: array
                              resources:
                                description: >-
                                  Plural resource names, or "*". "pods" covers its subresources; "pods/status"
                                  and "*/status" name one.
                                items:
                                  type: string
                                type: array
                              verbs:
                                description: >-
                                  Any of get, list, watch, create, update, patch, delete and deletecollection, or
                                  "*".
                                items:
                                  type: string
                                type: array
                            type: object
                          type: array
                      x-kubernetes-preserve-unknown-fields: true
                    name:
                      description: Names the fault in errors and metrics.
                      nullable: true
                      type: string
                    resourceRules:
                      description: Another spelling of match.resources.
                      items:
                        description: >-
                          Requests to the apiserver. A request must match every list; an empty list
                          matches everything.
                        properties:
                          apiGroups:
                            description: "API groups, as in RBAC: \"\" is the core group, and \"*\" is any."
                            items:
                              type: string
                            type: array
                          clusters:
                            description: Clusters, or "*". The pod's own is "home".
                            items:
                              type: string
                            type: array
                          names:
                            description: Names of objects, or "*".
                            items:
                              type: string
                            type: array
                          namespaces:
                            description: Namespaces, or "*".
                            items:
                              type: string
                            type: array
                          resources:
                            description: >-
                              Plural resource names, or "*". "pods" covers its subresources; "pods/status"
                              and "*/status" name one.
                            items:
                              type: string
                            type: array
                          verbs:
                            description: >-
                              Any of get, list, watch, create, update, patch, delete and deletecollection, or
                              "*".
                            items:
                              type: string
                            type: array
                        type: object
                      type: array
                    watch:
                      description: Ends watches early.
                      nullable: true
                      properties:
                        dropAfter:
                          description: Cut each watch off after this long, as a lost connection would.
                          nullable: true
                          pattern: ^\+?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                          type: string
                        expireAfter:
                          description: >-
                            End each watch with 410 Gone after this long, so that the client must list
                            again.
                          nullable: true
                          pattern: ^\+?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$
                          type: string
                      type: object
                  type: object
                type: array
              selector:
                description: The pods of this namespace that it applies to. With none, every meshed pod.
                nullable: true
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      description: A condition on one label.
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How the label relates to `values`.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: Required for In and NotIn; must be empty for Exists and DoesNotExist.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must have exactly these values.
                    type: object
                type: object
            type: object
          status:
            description: Which pods hold the resource.
            nullable: true
            properties:
              conditions:
                description: >-
                  Valid and InSync; on a CircuitBreaker that has Audit rules also AuditClosed.
                  Each is True when all is well.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              currentSpecHash:
                description: A hash of the spec, to compare with each pod's configHash.
                nullable: true
                type: string
              lastUpdatedTime:
                description: When this status last changed.
                format: date-time
                nullable: true
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                nullable: true
                type: integer
              targetStatus:
                description: >-
                  One entry for each selected pod, up to 500. Of more, those that are behind come
                  first.
                items:
                  description: What one pod holds.
                  properties:
                    configHash:
                      description: A hash of the spec that the pod enforces.
                      nullable: true
                      type: string
                    message:
                      description: Why the pod is not up to date, if it is not.
                      nullable: true
                      type: string
                    podIP:
                      description: The pod's address.
                      nullable: true
                      type: string
                    podName:
                      description: The pod's name.
                      nullable: true
                      type: string
                  type: object
                type: array
            type: object
        required:
        - spec
        title: FaultInjection
        type: object
    served: true
    storage: true
    subresources:
      status: {}
