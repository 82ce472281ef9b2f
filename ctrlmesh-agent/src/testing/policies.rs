//! Short policy documents, which can be joined with `+`.

/// The key by which a limit selects namespaces.
const NAMESPACE_KEY: &str = "ctrlmesh.kusionstack.io/namespace";

/// A document of one `kind`. `spec` is YAML on one line, without its braces.
pub fn document(kind: &str, name: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: ctrlmesh.kusionstack.io/v1alpha1\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n"
    )
}

/// The shard `shops`, which has the Pods, ConfigMaps and Nodes of these comma-separated `namespaces`.
/// Its lock is `leader`, and the Secrets in `releases` are shared.
pub fn shard(namespaces: &str) -> String {
    shard_by(&format!(
        "{{matchExpressions: [{{key: {NAMESPACE_KEY}, operator: In, values: [{namespaces}]}}]}}"
    ))
}

/// As [`shard`], with any `selector` in its limit.
pub fn shard_by(selector: &str) -> String {
    let spec = format!(
        "selector: {{matchLabels: {{app: operator}}}}, controller: {{leaderElectionName: leader}}, \
         shared: [{{apiGroups: [''], resources: [secrets], namespaces: [releases]}}], \
         limits: [{{relateResources: [{{apiGroups: [''], resources: [pods, configmaps, nodes]}}], selector: {selector}}}]"
    );
    document("ShardingConfig", "shops", &spec)
}

/// The CircuitBreaker `careful`, whose rule allows `burst` of `verb` on a core `resource`, and never refills.
pub fn limit(burst: u32, verb: &str, resource: &str) -> String {
    let spec = format!(
        "rateLimitings: [{{name: rule, bucket: {{burst: {burst}, limit: 0, interval: 1h}}, \
         resourceRules: [{{apiGroups: [''], resources: [{resource}], verbs: [{verb}]}}]}}]"
    );
    document("CircuitBreaker", "careful", &spec)
}

/// The CircuitBreaker `switch`, with `writes` in this `mode`.
pub fn writes(mode: &str) -> String {
    document("CircuitBreaker", "switch", &format!("writes: {mode}"))
}

/// The FaultInjection `drill`, which has `effect` on every request for a core `resource`.
pub fn fault(effect: &str, resource: &str) -> String {
    let spec = format!(
        "httpFault: [{{{effect}, match: {{resources: [{{apiGroups: [''], resources: [{resource}]}}]}}}}]"
    );
    document("FaultInjection", "drill", &spec)
}
