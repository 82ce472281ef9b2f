//! Which name decides an object's shard under `by: Object`. `docs/by-object.md` has the same rules as a table.
//!
//! A filter sees one object at a time. So it can hide a child by its controller's name only if that controller is
//! sure to go by its own, and that must follow from the policy alone.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use ctrlmesh_api::resource::names::{ANY, ResourcePattern};
use ctrlmesh_wire::owner::OwnerRef;
use ctrlmesh_wire::request::RequestInfo;

/// How an object's shard is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectPlacement {
    /// It is in the shard of its own name.
    ByOwnName,
    /// It is in the shard of its controller's name.
    ByController,
    /// Its owner may have a controller too, or may share it with others. Every shard sees it, and its owner's shard
    /// writes it.
    ByChain,
    /// Any shard's object may adopt it or refer to it. Every shard sees it, and the shard of its name writes it.
    Unowned,
}

/// The resources that a shard's limits divide by object.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct DividedResources(Vec<DividedResource>);

#[derive(Debug, PartialEq, Eq)]
struct DividedResource {
    pattern: ResourcePattern,
    is_custom: bool,
}

impl DividedResources {
    /// `None` if there are none.
    pub fn new<'a>(patterns: impl Iterator<Item = &'a ResourcePattern>) -> Option<Self> {
        let resource =
            |it: &ResourcePattern| DividedResource { pattern: it.clone(), is_custom: !it.is_builtin() };
        let all = Vec::from_iter(BTreeSet::from_iter(patterns).into_iter().map(resource));
        (!all.is_empty()).then_some(Self(all))
    }

    /// The position of `request`'s resource, if it is one of these.
    pub fn position(&self, request: &RequestInfo) -> Option<usize> {
        self.0.iter().position(|it| it.is_in(&request.group) && it.pattern.resource == request.resource)
    }

    /// Whether the objects of the resource at `position` go by their own names, whatever controls them.
    pub fn is_top_level(&self, position: Option<usize>) -> bool {
        self.at(position).is_some_and(|own| !self.0.iter().any(|it| it.may_control(own)))
    }

    /// The placement of an object that has this `owner`, and is of the resource at `position` or of no divided one.
    pub fn place(&self, position: Option<usize>, owner: Option<&OwnerRef>) -> ObjectPlacement {
        let own = self.at(position);
        let parent = owner.and_then(|owner| {
            self.0.iter().find(|it| it.is_of(owner) && own.is_none_or(|own| it.may_control(own)))
        });
        // Two resources do not control each other, so the object's own is no parent of its parent's.
        let may_be_child = |parent| self.0.iter().any(|it| Some(it) != own && it.may_control(parent));
        match (parent, owner) {
            (Some(parent), Some(owner)) if may_be_child(parent) || !owner.is_controller() => {
                ObjectPlacement::ByChain
            }
            (Some(_), _) => ObjectPlacement::ByController,
            _ if self.is_top_level(position) || own.is_some_and(|it| it.is_custom) => {
                ObjectPlacement::ByOwnName
            }
            (None, Some(_)) => ObjectPlacement::ByChain,
            (None, None) => ObjectPlacement::Unowned,
        }
    }

    fn at(&self, position: Option<usize>) -> Option<&DividedResource> {
        self.0.get(position?)
    }
}

impl DividedResource {
    fn is_in(&self, group: &str) -> bool {
        self.pattern.group == ANY || self.pattern.group == group
    }

    /// Whether `owner` is one of its objects. A reference names a kind, so the plural is worked out from that.
    fn is_of(&self, owner: &OwnerRef) -> bool {
        const ENDINGS: [(&str, &str); 7] =
            [("", "s"), ("", "es"), ("", ""), ("y", "ies"), ("is", "es"), ("ex", "ices"), ("ix", "ices")];
        let has_ending = |(singular, plural): &(&str, &str)| {
            let stems = owner.kind.strip_suffix(singular).zip(self.pattern.resource.strip_suffix(plural));
            stems.is_some_and(|(kind, resource)| kind.eq_ignore_ascii_case(resource))
        };
        self.is_in(owner.group_and_version().0) && ENDINGS.iter().any(has_ending)
    }

    /// Whether its objects may control or refer to those of `child`.
    fn may_control(&self, child: &Self) -> bool {
        let names = (self.pattern.resource.as_str(), child.pattern.resource.as_str());
        match (self.is_custom, child.is_custom, names) {
            (_, _, (own, childs))
                if own == childs
                    && (self.is_in(&child.pattern.group) || child.is_in(&self.pattern.group)) =>
            {
                false
            }
            (true, ..) => true,
            (false, true, _) => false,
            (.., (own, "replicasets")) => own == "deployments",
            (.., (own, "jobs")) => own == "cronjobs",
            (.., (own, childs)) => depth(own) < depth(childs),
        }
    }
}

/// How far down Kubernetes' own chains of controllers a built-in resource is.
fn depth(resource: &str) -> u8 {
    match resource {
        "cronjobs"
        | "daemonsets"
        | "deployments"
        | "ingresses"
        | "replicationcontrollers"
        | "statefulsets" => 0,
        "jobs" | "replicasets" => 1,
        "pods" | "services" => 2,
        "configmaps" | "secrets" => 4,
        _ => 3,
    }
}
