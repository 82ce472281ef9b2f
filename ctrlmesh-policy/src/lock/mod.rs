//! An operator's leader locks: which objects they are, and how each shard gets its own.
//!
//! [`LeaderLocks::find`] says whether a request names one. A Lease is a lock by its name alone. An operator may also
//! manage a ConfigMap or Endpoints of that name, so those are told apart by their [`content`].

pub mod content;
mod election;
pub mod peering;
mod rename;
mod resource;
#[cfg(test)]
mod tests;
mod validate;

use ctrlmesh_api::resource::LockSpec;
use ctrlmesh_wire::request::RequestInfo;

pub use election::ElectionScope;
pub use rename::LockNames;
pub use resource::LockResource;
pub use validate::validate;

/// What the names of a shadow's locks end in, after a `---`.
pub const SHADOW: &str = "dryrun";

/// How many locks of one pod are tracked, and how many entries `controller.locks` may have.
pub const MAX_LOCKS: usize = 64;

/// The locks that a policy names for one pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LeaderLocks {
    /// Each lock, with the pods that this pod competes with for it. The first entry that matches counts.
    entries: Vec<(LockSpec, ElectionScope)>,
    own_namespace: String,
    shard: Option<String>,
}

/// A lock that a request names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MatchedLock {
    /// The lock's names for the operator and for the apiserver. The two are equal unless it is renamed.
    pub lock: LockNames,
    /// Which pods compete for the lock.
    pub election: ElectionScope,
    /// Whether the object might instead be one that the operator manages.
    pub certainty: LockCertainty,
}

/// How sure it is, from its name alone, that an object is a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockCertainty {
    /// The object is the lock: it is a Lease, or the policy gives its resource.
    Certain,
    /// The object is a ConfigMap or Endpoints with the lock's full name, in the namespace where the lock is expected.
    Likely,
    /// The object is any other ConfigMap or Endpoints whose name matches.
    Unlikely,
}

impl LeaderLocks {
    /// The locks of `shard`, for its pods in `own_namespace`.
    pub fn of_shard(shard: &str, specs: Vec<LockSpec>, own_namespace: &str) -> Self {
        let entries = specs.into_iter().map(|spec| (spec, ElectionScope::Shard(shard.to_owned())));
        Self {
            entries: entries.collect(),
            own_namespace: own_namespace.to_owned(),
            shard: Some(shard.to_owned()),
        }
    }

    /// No locks, for a pod in `own_namespace`.
    pub fn none(own_namespace: &str) -> Self {
        Self { entries: Vec::new(), own_namespace: own_namespace.to_owned(), shard: None }
    }

    /// Adds the locks called `names`, which are not renamed for a shard.
    pub fn with_unsharded<'a>(mut self, names: impl IntoIterator<Item = &'a String>) -> Self {
        self.entries.extend(names.into_iter().map(|name| (LockSpec::named(name), ElectionScope::Unsharded)));
        self
    }

    /// Adds all of kopf's peering objects, whatever their names.
    pub fn with_all_peerings(mut self) -> Self {
        let any = |plural: &str| LockSpec { resource: Some(plural.to_owned()), ..LockSpec::named("*") };
        self.entries.extend(peering::RESOURCES.map(|plural| (any(plural), ElectionScope::Unsharded)));
        self
    }

    /// The same locks, for a pod that must not take them from the pods that really write.
    pub fn for_shadow(mut self) -> Self {
        let suffix = self.shard.as_ref().map_or(SHADOW.to_owned(), |shard| format!("{shard}---{SHADOW}"));
        self.entries.iter_mut().for_each(|(_, election)| *election = ElectionScope::Shadow(suffix.clone()));
        self
    }

    /// Whether `request` would be about a lock if its object had the right name.
    pub fn may_match(&self, request: &RequestInfo) -> bool {
        self.entries.iter().any(|(spec, _)| covers(spec, request))
    }

    /// The lock that `request` names, where its object is called `name`.
    ///
    /// kopf finds its peering object by listing them all, so there an empty name matches too.
    pub fn find(&self, request: &RequestInfo, name: &str) -> Option<MatchedLock> {
        let is_peering = peering::is_peering(&request.resource);
        self.entries.iter().filter(|(spec, _)| covers(spec, request)).find_map(|(spec, election)| {
            let lock = match election.suffix().filter(|_| !is_peering) {
                Some(suffix) => LockNames::in_either_spelling(name, suffix),
                None => LockNames::unchanged(name),
            };
            let matches = match name {
                "" => is_peering && !request.is_write(),
                _ => spec.matches(&lock.name),
            };
            matches.then(|| MatchedLock {
                lock,
                election: election.clone(),
                certainty: self.certainty(spec, request),
            })
        })
    }

    /// As [`Self::find`], for a caller that cannot read the object. An unlikely match does not count.
    pub fn presumed(&self, request: &RequestInfo) -> Option<MatchedLock> {
        self.find(request, &request.name).filter(|it| it.certainty != LockCertainty::Unlikely)
    }

    /// Each entry that is renamed. A pattern's `*` stays in both names.
    pub fn renamed(&self) -> impl Iterator<Item = (&LockSpec, LockNames)> {
        let renamed = self.entries.iter().filter(|(spec, _)| !spec.plural().is_some_and(peering::is_peering));
        renamed.filter_map(|(spec, election)| Some((spec, LockNames::new(&spec.name, election.suffix()?))))
    }

    fn certainty(&self, spec: &LockSpec, request: &RequestInfo) -> LockCertainty {
        let expected = spec.namespace.as_ref().unwrap_or(&self.own_namespace);
        if request.is_lease() || spec.resource.is_some() {
            LockCertainty::Certain
        } else if request.namespace == *expected && !spec.is_pattern() {
            LockCertainty::Likely
        } else {
            LockCertainty::Unlikely
        }
    }
}

impl MatchedLock {
    /// Whether this is a shadow's own lock, so that writes to it are real although the pod's other writes are dry runs.
    pub fn is_shadows_own(&self) -> bool {
        matches!(self.election, ElectionScope::Shadow(_)) && self.lock.is_renamed()
    }
}

/// Whether `request` is for the resource and namespace of `spec`.
fn covers(spec: &LockSpec, request: &RequestInfo) -> bool {
    let is_resource = match spec.plural() {
        None => request.can_hold_lock(),
        Some(plural) => plural == request.resource && spec.group().is_none_or(|it| it == request.group),
    };
    is_resource
        && matches!(request.subresource.as_str(), "" | "status")
        && spec.namespace.as_ref().is_none_or(|it| *it == request.namespace)
}
