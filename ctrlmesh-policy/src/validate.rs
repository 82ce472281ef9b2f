//! Validates a set of resources. It checks each one's metadata and selector and each ShardingConfig here, and leaves
//! the rest to `lock`, `breaker` and `fault`.

use ctrlmesh_api::hash::{BUCKETS, HASHES};
use ctrlmesh_api::resource::{
    CanarySpec, RootSpec, ShardLimitSpec, ShardingConfig, WebhookSpec, covered_resources, keys, names, title,
};
use ctrlmesh_api::root;
use ctrlmesh_api::spelling::closest;
use ctrlmesh_pod::installation::{ADMIN_PORT, EGRESS_PORT, PROXY_PORT, WEBHOOK_PORT};
use ctrlmesh_wire::problem::{FieldReporter, ValidationProblems};
use ctrlmesh_wire::selector::{LabelRequirement, LabelSelector, is_dns_subdomain};
use kube::ResourceExt;

use crate::breaker;
use crate::resources::{PolicyResources, ResourceHeader};

const NAME_RULE: &str = "use lower-case letters, digits, '-' and '.'";
const NO_RESOURCE_SELECTOR: &str = "is required: name the resources that the operator reconciles, as in \
    resourceSelector: [{relateResources: [{apiGroups: [example.com], resources: [widgets]}]}]. To divide every \
    resource, which hides from each shard all that is in the others' namespaces, write \
    resourceSelector: [{relateResources: [{apiGroups: ['*'], resources: ['*']}]}]";
const MAX_LABEL_VALUE: usize = 63;

pub(super) fn header(header: &ResourceHeader<'_>, at: &mut FieldReporter<'_>) {
    check_name(header.metadata.name.as_deref().unwrap_or_default(), &mut at.child("metadata.name"));
    if let Some(namespace) = &header.metadata.namespace {
        names::check_namespace(namespace, &mut at.child("metadata.namespace"));
    }
    for (key, value) in header.metadata.labels.iter().flatten() {
        if [keys::DISABLE_BREAKER, keys::DISABLE_FAULTS].contains(&key.as_str()) && value == "false" {
            at.child("metadata.labels")
                .warn(format!("{key} switches the resource off even when it is \"false\"; remove the label"));
        }
    }
    if let Some(selector) = header.selector {
        selector.validate(&mut at.child("spec.selector"));
    }
}

pub(super) fn sharding_config(config: &ShardingConfig, at: &mut FieldReporter<'_>) {
    let (spec, at) = (&config.spec, &mut at.child("spec"));
    for (index, it) in spec.limits.iter().enumerate() {
        limit(it, false, &mut at.item("limits", index));
    }
    for (index, shared) in spec.shared.iter().enumerate() {
        let at = &mut at.item("shared", index);
        resources(&shared.api_groups, &shared.resources, at);
        names::namespaces(&shared.namespaces, at);
        names::clusters(&shared.clusters, at);
        if *shared == Default::default() {
            at.warn("shares every object, so the limits do nothing; name resources or namespaces");
        }
    }
    if let Some(controller) = &spec.controller {
        let shard =
            spec.root.as_ref().map_or(config.name_any(), |root| root.prefix.clone() + &longest_suffix(root));
        crate::lock::validate(controller, &shard, &mut at.child("controller"));
    }
    if let Some(it) = &spec.webhook {
        webhook(it, &mut at.child("webhook"));
    }
    match &spec.root {
        Some(it) => root(config, it, at),
        None if spec.selector.is_none() => at
            .child("selector")
            .error("is required: name the pods that hold this shard, or write {} for every meshed pod"),
        None => {}
    }
}

fn webhook(WebhookSpec { cert_dir, port }: &WebhookSpec, at: &mut FieldReporter<'_>) {
    if !cert_dir.starts_with('/') {
        at.child("certDir").error("must be an absolute path, as the operator's container has it");
    }
    if [ADMIN_PORT, PROXY_PORT, WEBHOOK_PORT, EGRESS_PORT].contains(port) {
        at.child("port").error(format!("{port} is one of the agent's own ports; move the webhook"));
    }
}

/// The most that a child's name can add to the prefix, whatever the number of shards becomes.
fn longest_suffix(root: &RootSpec) -> String {
    format!("-{}-normal", root.auto.as_ref().map_or(HASHES, |auto| auto.strategy().max_shards()))
}

fn check_name(name: &str, at: &mut FieldReporter<'_>) {
    if name.is_empty() {
        at.error("is required");
    } else if !is_dns_subdomain(name) {
        at.error(format!("{name:?} is not a valid name; {NAME_RULE}"));
    }
}

fn resources(api_groups: &[String], resources: &[String], at: &mut FieldReporter<'_>) {
    if names::resource_patterns(api_groups, resources, at).iter().any(|it| !it.subresource.is_empty()) {
        at.child("resources").error("a shard holds whole objects; name the resource without its subresource");
    }
}

/// `is_by_object` if a root adds a requirement on the object's bucket to it.
fn limit(limit: &ShardLimitSpec, is_by_object: bool, at: &mut FieldReporter<'_>) {
    let mut requirements = limit.selector.iter().flat_map(LabelSelector::requirements);
    if (is_by_object || requirements.any(|it| it.key == keys::OBJECT_BUCKET))
        && covered_resources(limit).iter().any(|it| it.resource == names::ANY)
    {
        at.child("relateResources").error(
            "must name each resource that is divided by object, since \"*\" does not say which are the children",
        );
    }
    for (index, group) in limit.relate_resources.iter().enumerate() {
        resources(&group.api_groups, &group.resources, &mut at.item("relateResources", index));
    }
    names::clusters(&limit.clusters, at);
    if let Some(selector) = &limit.selector {
        let at = &mut at.child("selector");
        selector.validate(at);
        selector.requirements().for_each(|requirement| computed_key(&requirement, at));
    }
}

/// Checks a requirement on a computed key. A typo here would empty the shard, and its operator would think that every
/// object was deleted.
fn computed_key(LabelRequirement { key, values, .. }: &LabelRequirement, at: &mut FieldReporter<'_>) {
    match key.as_str() {
        keys::NAMESPACE => values.iter().for_each(|name| names::check_namespace(name, at)),
        keys::CLUSTER => values.iter().for_each(|name| names::check_cluster(name, at)),
        keys::SHARD_HASH => values.iter().for_each(|hash| check_hash(hash, at)),
        keys::BUCKET | keys::OBJECT_BUCKET => {
            values.iter().for_each(|bucket| check_number(bucket, "bucket", BUCKETS, at))
        }
        keys::CONTROL if values.iter().any(|value| value != "true") => {
            at.warn(format!("{key} is \"true\" for every object"));
        }
        keys::CONTROL => {}
        _ => {
            if let Some(meant) = closest(key, keys::COMPUTED) {
                at.error(format!("no object has the key {key:?}; did you mean {meant:?}?"));
            }
        }
    }
}

fn check_hash(text: &str, at: &mut FieldReporter<'_>) {
    check_number(text, "shard hash", HASHES, at);
}

fn check_number(text: &str, what: &str, count: u32, at: &mut FieldReporter<'_>) {
    if !text.parse::<u32>().is_ok_and(|number| number < count && number.to_string() == text) {
        at.error(format!("{text:?} is not a {what}; list each of \"0\" to \"{}\" that you mean", count - 1));
    }
}

fn root(config: &ShardingConfig, root: &RootSpec, spec: &mut FieldReporter<'_>) {
    if !config.spec.limits.is_empty() {
        spec.child("limits").warn("a root's children do not inherit this; move it to root.resourceSelector");
    }
    let at = &mut spec.child("root");
    if config.name_any().len() > MAX_LABEL_VALUE {
        at.error(format!("a root's name labels its children, so keep it to {MAX_LABEL_VALUE} characters"));
    }
    check_name(&root.prefix, &mut at.child("prefix"));
    target(root, at);
    ctrlmesh_api::root::rollout::validate(root, at);
    if root::migration::lacks_resource_selector(config) {
        at.child("resourceSelector").error(NO_RESOURCE_SELECTOR);
    }
    for (index, it) in root.resource_selector.iter().enumerate() {
        limit(it, root.is_by_object(), &mut at.item("resourceSelector", index));
    }
    if let Some(it) = &root.canary {
        canary(it, &mut at.child("canary"));
    }
    root::scaling::validate(root, at);
}

fn target(root: &RootSpec, at: &mut FieldReporter<'_>) {
    match (root.target_stateful_set.as_str(), root.target_deployment.as_str()) {
        ("", "") => at.child("targetStatefulSet").error("is required, or else targetDeployment"),
        (name, "") => check_name(name, &mut at.child("targetStatefulSet")),
        ("", name) => {
            check_name(name, &mut at.child("targetDeployment"));
            let longest = MAX_LABEL_VALUE - longest_suffix(root).len();
            if root.prefix.len() > longest {
                at.child("prefix").error(format!("with targetDeployment, keep it to {longest} characters"));
            }
        }
        _ => at.error("give targetStatefulSet or targetDeployment, not both"),
    }
}

fn canary(canary: &CanarySpec, at: &mut FieldReporter<'_>) {
    for (index, name) in canary.in_namespaces.iter().enumerate() {
        names::check_namespace(name, &mut at.item("inNamespaces", index));
    }
    for (index, hash) in canary.in_shard_hash.iter().enumerate() {
        check_hash(hash, &mut at.item("inShardHash", index));
    }
    match (canary.in_namespaces.is_empty(), canary.in_shard_hash.is_empty()) {
        (false, false) => at.error(
            "give inNamespaces or inShardHash, not both: a namespace that is in only one would have no shard",
        ),
        (true, true) if canary.replicas > 0 => {
            at.warn("has no inNamespaces or inShardHash, so there is no canary and it takes no pods");
        }
        _ => {}
    }
}

impl PolicyResources {
    /// Everything that is wrong with the resources, whichever pod they are for.
    pub fn validate(&self) -> ValidationProblems {
        let mut problems = ValidationProblems::default();
        self.reject_duplicates(&mut problems);
        for header in self.headers() {
            self::header(&header, &mut problems.on(&header.title));
        }
        for shard in &self.shards {
            sharding_config(shard, &mut problems.on(title(shard)));
        }
        breaker::validate(self, &mut problems);
        for faults in &self.faults {
            crate::fault::validate(faults, &mut problems.on(title(faults)));
        }
        problems
    }
}
