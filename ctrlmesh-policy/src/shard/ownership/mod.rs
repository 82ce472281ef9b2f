//! Which shard may make a write. `docs/sharding.md` has the same rules as a table.
//!
//! Seeing and writing are separate questions: an object that every shard sees still has one owner, which is the shard
//! of its namespace or, if it is cluster-scoped, of its name. Under `by: Object` it is the shard of the name at the top
//! of its chain of controllers. The agent's fence, handovers and `ctrlmesh explain` all get their answer
//! from [`Shard::permission`].

use ctrlmesh_api::hash::{ComputedKeys, object_bucket};
use ctrlmesh_api::resource::SharedWriteKind;
use ctrlmesh_wire::request::{RequestInfo, Verb};

use super::rules::{CompiledLimit, ResourceMatch, is_among};
use super::view::ResourceClass;
use super::{Shard, ShardView};

/// Whether a shard may make a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WritePermission {
    /// Every shard may make the write.
    AnyShard,
    /// The shard may make the write, because it owns the object.
    Owner,
    /// The shard may delete this shared object if that has an owner reference, which shows that it is a child of
    /// something in the same namespace.
    OwnerIfChild,
    /// The shard may not make the write.
    Denied(WriteDenial),
}

/// Why a shard may not make a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteDenial {
    /// The object is another shard's, and this one does not see it.
    Hidden,
    /// The object is another shard's, although this one sees it.
    NotOwner,
    /// The namespace has objects of several shards, and this object is another's.
    OtherBucket,
    /// No shard may delete the object. It may be the child of something that another shard holds, and the agent
    /// cannot tell a clean-up from a sweep of supposed orphans.
    Undeletable,
}

/// The kinds of write that have different rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteAction {
    /// A create, an update, a patch, or a write to any subresource that is not listed below.
    Update,
    /// A write to the subresource `status` or `finalize`.
    Status,
    /// A delete, a `deletecollection` or an eviction.
    Delete,
}

/// The kinds of object that have different rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ObjectClass {
    /// Only the object's owner sees and writes it.
    Divided,
    /// Every shard sees the object, and only its owner writes it.
    Owned,
    /// The object is in a namespace that `shared` lists, or in the pod's own.
    Shared,
    /// The object is cluster-scoped, and no limit names its resource.
    ClusterScoped,
}

impl WriteAction {
    pub(super) const ALL: [Self; 3] = [Self::Update, Self::Status, Self::Delete];

    /// The kind of `write`.
    pub fn of(write: &RequestInfo) -> Self {
        match (write.verb, write.subresource.as_str()) {
            (Verb::Delete | Verb::DeleteCollection, "") | (_, "eviction") => Self::Delete,
            (_, "status" | "finalize") => Self::Status,
            _ => Self::Update,
        }
    }
}

impl WritePermission {
    /// Whether the shard may make the write, at least to some objects of that name.
    pub fn is_granted(self) -> bool {
        !matches!(self, Self::Denied(_))
    }

    /// Whether the shard may make the write, and other shards may not.
    pub fn is_exclusive(self) -> bool {
        matches!(self, Self::Owner | Self::OwnerIfChild)
    }
}

/// Whether `write` is one that no fence refuses. Any Lease may be a leader lock, and Events and tokens change no
/// object.
pub fn is_never_fenced(write: &RequestInfo) -> bool {
    write.is_for_election()
        || write.is("", "events")
        || write.is("events.k8s.io", "events")
        || write.is("", "serviceaccounts") && write.subresource == "token"
}

/// The namespace that decides what is shared, which is empty for a cluster-scoped object, and the name that decides
/// the owner. A Namespace counts as being in itself.
pub(super) fn namespace_and_key<'a>(write: &'a RequestInfo, name: &'a str) -> (&'a str, &'a str) {
    match write.namespace.as_str() {
        _ if write.is("", "namespaces") => (name, name),
        "" => ("", name),
        namespace => (namespace, namespace),
    }
}

impl Shard {
    /// Whether this shard may make `write` to the object `name`, if `fenceWrites` is on.
    ///
    /// `name` is empty for a `deletecollection`, and for a create that has its name generated. If
    /// [`Self::needs_controllers`], it must be the name at the top of the object's chain of controllers.
    pub fn permission(&self, write: &RequestInfo, name: &str) -> WritePermission {
        if is_never_fenced(write) {
            return WritePermission::AnyShard;
        }
        let (namespace, key) = namespace_and_key(write, name);
        let objects_namespace = if write.is("", "namespaces") { "" } else { namespace };
        let object_bucket =
            (self.is_by_object() && !name.is_empty()).then(|| object_bucket(objects_namespace, name));
        let keys = ComputedKeys { object_bucket, ..ComputedKeys::of(key) };
        self.permission_in(&self.view(write), write, namespace, keys, WriteAction::of(write))
    }

    /// Whether the owner of `write` goes by a name that it lacks. It then creates an object with a generated name, or
    /// deletes a whole collection.
    pub fn has_no_one_owner(&self, write: &RequestInfo, name: &str) -> bool {
        name.is_empty() && (write.namespace.is_empty() || self.is_by_object())
    }

    /// Whether the controllers of its object decide if this shard may make `write`.
    pub fn needs_controllers(&self, write: &RequestInfo) -> bool {
        !self.is_top_level(write)
            && write.verb != Verb::DeleteCollection
            && matches!(
                self.permission(write, ""),
                WritePermission::Owner
                    | WritePermission::OwnerIfChild
                    | WritePermission::Denied(WriteDenial::OtherBucket)
            )
    }

    /// Whether the shard's limits go by real labels alone. It then owns whatever all shards see, and so do its
    /// siblings.
    pub fn is_keyed_on_labels_alone(&self) -> bool {
        !self.rules.limits.is_empty() && !self.rules.limits.iter().any(CompiledLimit::is_keyed)
    }

    /// Whether `delete`, a `deletecollection`, is about objects that each have an owner of their own.
    pub fn is_owned_by_name(&self, delete: &RequestInfo) -> bool {
        let is_by_name = match delete.namespace.as_str() {
            "" => self.view(delete).matching_limits().any(|(limit, _)| limit.has_computed_keys()),
            _ => self.is_by_object(),
        };
        is_by_name && self.permission(delete, "").is_exclusive()
    }

    /// As [`Self::permission`], for the objects of `view` that are in `namespace` and have these `keys`.
    pub(super) fn permission_in(
        &self,
        view: &ShardView,
        resource: &RequestInfo,
        namespace: &str,
        keys: ComputedKeys<'_>,
        action: WriteAction,
    ) -> WritePermission {
        if self.rules.limits.is_empty() {
            return WritePermission::Owner;
        }
        let class = self.class(view, resource, namespace);
        let is_allowed = |write| class != ObjectClass::Divided && view.allows_every_shard(namespace, write);
        let if_owner = match (class, action) {
            (ObjectClass::Shared | ObjectClass::ClusterScoped, WriteAction::Update) => {
                return WritePermission::AnyShard;
            }
            (_, WriteAction::Status) if is_allowed(SharedWriteKind::Status) => {
                return WritePermission::AnyShard;
            }
            (_, WriteAction::Delete) if is_allowed(SharedWriteKind::Delete) => {
                return WritePermission::AnyShard;
            }
            (ObjectClass::ClusterScoped, WriteAction::Delete) => {
                return WritePermission::Denied(WriteDenial::Undeletable);
            }
            (ObjectClass::Shared, WriteAction::Delete) => WritePermission::OwnerIfChild,
            _ => WritePermission::Owner,
        };
        // A `deletecollection` is narrowed to the shard's own objects later. A generated name may turn out to be any
        // shard's, which matters if the operator would then not see what it has made.
        if keys.namespace.is_empty() {
            let may_vanish =
                resource.verb == Verb::Create && class == ObjectClass::Divided && view.is_keyed_by_name();
            return if may_vanish { WritePermission::Denied(WriteDenial::Hidden) } else { if_owner };
        }
        if class != ObjectClass::Divided
            && !self.rules.limits.iter().any(|it| is_among(&it.clusters, resource))
        {
            return WritePermission::AnyShard;
        }
        let is_owner = |keys| {
            let has_it = match class {
                ObjectClass::Divided => view.limits_in(Some(namespace)).all(|limit| limit.admits_keys(keys)),
                _ => self.owns_visible(view, resource, keys),
            };
            has_it || self.owns_unclaimed(resource, class, namespace, keys)
        };
        // The object would be whichever shard's that its generated name falls to.
        let may_be_anothers = || {
            (resource.verb, keys.object_bucket) == (Verb::Create, None)
                && self.rules.limits.iter().any(CompiledLimit::divides_objects)
        };
        let is_in_a_divided_namespace = || {
            self.is_by_object()
                && !namespace.is_empty()
                && view.kind() != ResourceClass::Namespaces
                && is_owner(ComputedKeys { object_bucket: None, ..keys })
        };
        match class {
            _ if is_owner(keys) && !may_be_anothers() => if_owner,
            _ if is_in_a_divided_namespace() => WritePermission::Denied(WriteDenial::OtherBucket),
            ObjectClass::Divided => WritePermission::Denied(WriteDenial::Hidden),
            _ => WritePermission::Denied(WriteDenial::NotOwner),
        }
    }

    pub(super) fn class(&self, view: &ShardView, resource: &RequestInfo, namespace: &str) -> ObjectClass {
        let is_named_in_a_limit = view.matching_limits().any(|(_, how)| how == ResourceMatch::Named);
        match view.kind() {
            _ if view.limits_in(Some(namespace)).next().is_some() => ObjectClass::Divided,
            ResourceClass::Namespaces if view.is_named_as_shared(namespace) && !is_named_in_a_limit => {
                ObjectClass::Shared
            }
            ResourceClass::Namespaces => ObjectClass::Owned,
            _ if namespace.is_empty() && view.limits_cluster_objects() => ObjectClass::Owned,
            _ if namespace.is_empty() => ObjectClass::ClusterScoped,
            _ if view.is_listed_as_shared(Some(namespace)) => ObjectClass::Shared,
            // The pod's namespace may have children that every shard sees, and that only one may make.
            ResourceClass::Other if self.is_by_object() => ObjectClass::Owned,
            _ if self.is_own_namespace(resource, namespace) => ObjectClass::Shared,
            _ => ObjectClass::Owned,
        }
    }

    /// Whether it owns an object that every shard sees. The limits on its resource decide. If there are none, the
    /// object goes with whatever else the shard has under that name. Limits on real labels say nothing of names.
    fn owns_visible(&self, view: &ShardView, resource: &RequestInfo, keys: ComputedKeys<'_>) -> bool {
        let mut matching =
            view.matching_limits().map(|(limit, _)| limit).filter(|it| it.is_keyed()).peekable();
        if matching.peek().is_some() {
            return matching.all(|limit| limit.admits_keys(keys));
        }
        let is_keyed_here = |limit: &CompiledLimit| limit.is_keyed() && is_among(&limit.clusters, resource);
        !self.rules.limits.iter().any(is_keyed_here) || claims(&self.rules.limits, resource, keys)
    }

    /// Whether the shard owns the object because no other shard of its operator does.
    fn owns_unclaimed(
        &self,
        resource: &RequestInfo,
        class: ObjectClass,
        namespace: &str,
        keys: ComputedKeys<'_>,
    ) -> bool {
        let needs_an_owner = self.is_own_namespace(resource, namespace)
            || namespace.is_empty() && class != ObjectClass::Divided;
        needs_an_owner && self.rules.claimed.as_ref().is_some_and(|others| !claims(others, resource, keys))
    }

    fn is_own_namespace(&self, resource: &RequestInfo, namespace: &str) -> bool {
        !namespace.is_empty() && namespace == self.rules.own_namespace && resource.cluster.is_home()
    }
}

/// Whether one of `limits` that divides by computed keys admits `keys`, in the cluster of `resource`.
fn claims(limits: &[CompiledLimit], resource: &RequestInfo, keys: ComputedKeys<'_>) -> bool {
    let mut keyed = limits.iter().filter(|limit| limit.is_keyed() && is_among(&limit.clusters, resource));
    keyed.any(|limit| limit.admits_cluster(resource) && limit.admits_keys(keys))
}

#[cfg(test)]
mod tests;
