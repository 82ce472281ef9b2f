//! A shard's rules, narrowed to the resource of one request.

use std::sync::Arc;

use ctrlmesh_api::hash::object_bucket;
use ctrlmesh_api::resource::SharedWriteKind;
use ctrlmesh_wire::owner::OwnerRef;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use ctrlmesh_wire::selector::Labels;

use super::by_object::ObjectPlacement;
use super::rules::{CompiledLimit, CompiledShared, ResourceMatch, ShardRules, is_among, matching};

/// Which objects of one resource are in a shard, as one request sees them.
#[derive(Clone, Debug)]
pub struct ShardView {
    rules: Arc<ShardRules>,
    /// The limits that match the resource, and how. Each is an index, or `None` if it leaves the whole cluster out.
    limits: Vec<(Option<usize>, ResourceMatch)>,
    /// The `shared` entries that apply, by index, and how each matches the resource. An entry for another resource
    /// applies to Namespaces too, with `None`: operators look for objects only in the Namespaces that they see.
    shared: Vec<(usize, Option<ResourceMatch>)>,
    kind: ResourceClass,
    /// The resource's position among those that are divided by object.
    position: Option<usize>,
    /// The one namespace that the request is confined to, if any.
    namespace: Option<String>,
    scope: Option<ResourceScope>,
}

/// The resources that a shard treats specially.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ResourceClass {
    /// A Namespace belongs to the shard of its name.
    Namespaces,
    /// Secrets and ConfigMaps: an operator needs those of its own namespace in every shard.
    Configuration,
    Other,
}

impl ShardView {
    pub(super) fn new(rules: Arc<ShardRules>, request: &RequestInfo) -> Self {
        let limits = rules.limits.iter().enumerate().filter(|(_, it)| is_among(&it.clusters, request));
        let mut limits: Vec<_> = limits
            .filter_map(|(i, it)| {
                Some((it.admits_cluster(request).then_some(i), matching(&it.targets, request)?))
            })
            .collect();
        if reads_one_by_name(request) {
            limits.retain(|(_, how)| *how == ResourceMatch::Named);
        }
        let kind = match (request.group.as_str(), request.resource.as_str()) {
            ("", "namespaces") => ResourceClass::Namespaces,
            ("", "secrets" | "configmaps") if request.cluster.is_home() => ResourceClass::Configuration,
            _ => ResourceClass::Other,
        };
        let shared = rules.shared.iter().enumerate().filter(|(_, it)| is_among(&it.clusters, request));
        let shared = shared.filter_map(|(index, it)| {
            let how = matching(&it.targets, request);
            (how.is_some() || kind == ResourceClass::Namespaces && it.is_namespaced).then_some((index, how))
        });
        let shared = shared.collect();
        let namespace = Some(request.namespace.clone()).filter(|namespace| !namespace.is_empty());
        let scope = match (kind, &namespace) {
            (ResourceClass::Namespaces, _) => Some(ResourceScope::Cluster),
            (ResourceClass::Configuration, _) | (_, Some(_)) => Some(ResourceScope::Namespaced),
            (ResourceClass::Other, None) => None,
        };
        let position = rules.by_object.as_ref().and_then(|it| it.position(request));
        Self { rules, limits, shared, kind, position, namespace, scope }
    }

    /// The resource's scope, if the request shows it or [`Self::set_scope`] has given it.
    pub fn scope(&self) -> Option<ResourceScope> {
        self.scope
    }

    /// Records what discovery says of the resource.
    pub fn set_scope(&mut self, scope: ResourceScope) {
        self.scope = Some(scope);
    }

    /// Whether [`Self::label_selector`] needs the scope first: `*` puts no requirement on cluster-scoped objects.
    pub fn labels_depend_on_scope(&self) -> bool {
        self.scope.is_none() && !self.limits_cluster_objects() && self.label_selector().is_some()
    }

    /// Whether an object's namespace can be the shard's or, if that is empty, whether its name is.
    pub fn sees(&self, namespace: &str, name: &str) -> bool {
        let (namespace, key) = match (self.kind, namespace) {
            (ResourceClass::Namespaces, _) => (name, name),
            (_, "") => ("", name),
            _ => return self.limits_in(Some(namespace)).all(|limit| limit.admits(namespace)),
        };
        self.limits_in(Some(namespace)).all(|limit| limit.admits(key))
            && self.admits_object(namespace, "", key)
    }

    /// Whether an object's computed keys put it in the shard. `owner` counts only if [`Self::depends_on_owners`].
    pub fn sees_object(&self, namespace: &str, name: &str, owner: Option<&OwnerRef>) -> bool {
        self.sees(namespace, name)
            && (namespace.is_empty()
                || self
                    .hiding_name(name, owner)
                    .is_none_or(|it| self.admits_object(namespace, namespace, it)))
    }

    /// Whether an object is outside the shard, whatever controls it. An empty `name` stands for all in a namespace.
    pub fn is_known_to_hide(&self, namespace: &str, name: &str) -> bool {
        match name.is_empty() || self.depends_on_owners() {
            true => !self.sees(namespace, name),
            false => !self.sees_object(namespace, name, None),
        }
    }

    /// The name by whose bucket a namespaced object is hidden from other shards. `None` if no bucket hides it.
    pub fn hiding_name<'a>(&self, name: &'a str, owner: Option<&'a OwnerRef>) -> Option<&'a str> {
        match self.rules.by_object.as_ref()?.place(Some(self.position?), owner) {
            ObjectPlacement::ByOwnName => Some(name),
            ObjectPlacement::ByController => owner.map(|it| it.name.as_str()),
            ObjectPlacement::ByChain | ObjectPlacement::Unowned => None,
        }
    }

    /// Whether the limits on objects in `place` admit the bucket of `namespace/name`.
    fn admits_object(&self, place: &str, namespace: &str, name: &str) -> bool {
        let mut limits = self.limits_in(Some(place)).filter(|limit| limit.divides_objects());
        limits.all(|limit| limit.object_buckets.contains(object_bucket(namespace, name)))
    }

    /// A hash of the shard's object buckets, if the request can reach a namespace of which it sees only a part.
    pub fn object_division(&self) -> Option<u64> {
        self.divides_objects().then(|| self.rules.object_division())
    }

    /// Whether the request can reach a namespace of which the shard sees only some objects, by their buckets.
    pub fn divides_objects(&self) -> bool {
        self.kind != ResourceClass::Namespaces
            && !self.is_of_foreign_namespace()
            && self.limits_in(self.common_namespace()).any(CompiledLimit::divides_objects)
    }

    /// Whether an object's owner can decide if the shard sees it.
    pub fn depends_on_owners(&self) -> bool {
        self.divides_objects()
            && self.rules.by_object.as_ref().is_some_and(|it| !it.is_top_level(self.position))
    }

    /// Whether the request is confined to a namespace in which the shard sees nothing.
    pub fn is_of_foreign_namespace(&self) -> bool {
        self.namespace.as_ref().is_some_and(|namespace| !self.sees(namespace, namespace))
    }

    /// Whether every shard sees an object, since no limit applies to it.
    pub fn is_shared(&self, namespace: &str, name: &str) -> bool {
        self.limits_in(Some(if self.kind == ResourceClass::Namespaces { name } else { namespace }))
            .next()
            .is_none()
    }

    /// Whether an object [is shared](Self::is_shared), or is one that no bucket hides.
    pub fn is_seen_by_all(&self, namespace: &str, name: &str, owner: Option<&OwnerRef>) -> bool {
        self.is_shared(namespace, name)
            || self.depends_on_owners() && !namespace.is_empty() && self.hiding_name(name, owner).is_none()
    }

    /// Whether the request can reach an object that [`Self::sees_object`] rejects.
    pub fn has_foreign_objects(&self) -> bool {
        match &self.namespace {
            Some(_) => self.is_of_foreign_namespace() || self.divides_objects(),
            None => self.limits_in(self.common_namespace()).any(CompiledLimit::has_computed_keys),
        }
    }

    /// Whether [`Self::sees`] needs the name of the cluster-scoped object that the request is about.
    pub fn is_keyed_by_name(&self) -> bool {
        self.namespace.is_none() && self.limits_cluster_objects() && self.has_foreign_objects()
    }

    /// The requirements that the apiserver must add to the request's own `labelSelector`.
    pub fn label_selector(&self) -> Option<String> {
        let requirements = self.limits_in(self.common_namespace()).flat_map(|limit| &limit.on_labels);
        let terms: Vec<String> = requirements.map(ToString::to_string).collect();
        (!terms.is_empty()).then(|| terms.join(","))
    }

    /// Whether an object with these labels meets the requirements that the apiserver evaluates.
    pub fn takes_labels(&self, labels: &Labels) -> bool {
        let mut requirements = self.limits_in(self.common_namespace()).flat_map(|limit| &limit.on_labels);
        requirements.all(|it| it.holds(labels.get(&it.key).map(String::as_str)))
    }

    /// Whether the shard has nothing of the resource, because of its cluster.
    pub(super) fn is_of_foreign_cluster(&self) -> bool {
        let is_nothing = |limit: &CompiledLimit| std::ptr::eq(limit, &self.rules.nothing);
        self.limits_in(self.common_namespace()).any(is_nothing) && self.exceptions().next().is_none()
    }

    /// The one namespace that the request is confined to, if any.
    pub(super) fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// The namespaces in which fewer limits may hold than elsewhere.
    pub(super) fn exceptions(&self) -> impl Iterator<Item = &str> {
        let own = Some(&self.rules.own_namespace).filter(|_| self.kind == ResourceClass::Configuration);
        let named = self.shared_entries().flat_map(|(it, _)| &it.namespaces).chain(own).map(String::as_str);
        named.filter(|namespace| !namespace.is_empty() && self.sees(namespace, ""))
    }

    /// The namespace of every object that the request can reach, if they have the same; empty if they have none.
    fn common_namespace(&self) -> Option<&str> {
        let is_cluster_scoped =
            self.scope == Some(ResourceScope::Cluster) && self.kind != ResourceClass::Namespaces;
        self.namespace.as_deref().or(is_cluster_scoped.then_some(""))
    }

    /// Whether the limits apply to the resource's objects even if those are cluster-scoped.
    pub(super) fn limits_cluster_objects(&self) -> bool {
        self.kind == ResourceClass::Namespaces
            || self.limits.iter().any(|(index, how)| *how == ResourceMatch::Named || index.is_none())
            || self.is_by_cluster_alone()
    }

    /// Whether the limits go by the cluster key alone. Then the shard has that cluster to itself, with its
    /// cluster-scoped objects.
    fn is_by_cluster_alone(&self) -> bool {
        let mut limits = self.limits.iter().filter_map(|(index, _)| self.rules.limits.get((*index)?));
        !self.limits.is_empty()
            && limits
                .all(|it| !it.on_cluster.is_empty() && !it.has_computed_keys() && it.on_labels.is_empty())
    }

    pub(super) fn kind(&self) -> ResourceClass {
        self.kind
    }

    fn shared_entries(&self) -> impl Iterator<Item = (&CompiledShared, Option<ResourceMatch>)> {
        self.shared.iter().filter_map(|&(index, how)| Some((self.rules.shared.get(index)?, how)))
    }

    pub(super) fn is_listed_as_shared(&self, namespace: Option<&str>) -> bool {
        self.shared_entries().any(|(it, _)| it.lists(namespace))
    }

    /// Whether an entry of `shared` names the resource itself, for the objects in `namespace`.
    pub(super) fn is_named_as_shared(&self, namespace: &str) -> bool {
        self.shared_entries().any(|(it, how)| how == Some(ResourceMatch::Named) && it.lists(Some(namespace)))
    }

    /// Whether an entry of `shared` gives `write` on the objects in `namespace` to every shard.
    pub(super) fn allows_every_shard(&self, namespace: &str, write: SharedWriteKind) -> bool {
        // To let shards delete all that is in a namespace is not to let them delete the Namespace.
        let least = if self.kind == ResourceClass::Namespaces {
            ResourceMatch::Named
        } else {
            ResourceMatch::Wildcard
        };
        self.shared_entries()
            .any(|(it, how)| how >= Some(least) && it.lists(Some(namespace)) && it.allow.contains(&write))
    }

    /// The limits that match the resource, also where it is shared.
    pub(super) fn matching_limits(&self) -> impl Iterator<Item = (&CompiledLimit, ResourceMatch)> {
        self.limits.iter().filter_map(|&(index, how)| {
            Some((index.map_or(Some(&self.rules.nothing), |it| self.rules.limits.get(it))?, how))
        })
    }

    /// The limits on objects in `namespace`, or with `None`, those that hold in any namespace.
    pub(super) fn limits_in(&self, namespace: Option<&str>) -> impl Iterator<Item = &CompiledLimit> {
        let is_exempt = match namespace {
            Some("") => !self.limits_cluster_objects(),
            Some(namespace) => {
                self.kind == ResourceClass::Configuration && namespace == self.rules.own_namespace
            }
            None => false,
        };
        let is_shared = is_exempt || self.is_listed_as_shared(namespace);
        self.matching_limits().filter(move |_| !is_shared).map(|(limit, _)| limit)
    }
}

/// Whether a resource's objects live in namespaces. A request for all of them does not say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResourceScope {
    /// The objects live in namespaces, like Pods.
    Namespaced,
    /// The objects are cluster-scoped, like Nodes.
    Cluster,
}

/// Whether `request` is a list or watch whose field selector names one object.
fn reads_one_by_name(request: &RequestInfo) -> bool {
    matches!(request.verb, Verb::List | Verb::Watch) && !request.name.is_empty()
}
