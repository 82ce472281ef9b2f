//! What Kubernetes removes with a Namespace, a CRD or a workload.

use std::collections::HashMap;

use ctrlmesh_policy::breaker::{DeleteCascade, ObjectRemoval, StoredObject, WorkloadKind};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::{RequestInfo, Verb};

use super::estimate::CostEstimator;
use super::resources;
use crate::call::ReplyWithoutSending;
use crate::call::lookup::{self, ObjectLookup};
use crate::call::pages::ListDetail;

/// How many objects one request can be followed through.
const MAX_FOLLOWED_OBJECTS: usize = 100_000;

impl CostEstimator<'_> {
    /// Adds what Kubernetes removes with `object`, which the request deletes. Its dependents are added later, for all objects at once.
    pub(super) async fn follow(
        &mut self,
        cascade: DeleteCascade,
        object: &StoredObject,
        orphans: Option<bool>,
    ) -> Result<(), ReplyWithoutSending> {
        let (request, name) = (self.request, &object.metadata.name);
        match cascade {
            DeleteCascade::Namespace | DeleteCascade::Definition if object.is_terminating() => {}
            DeleteCascade::Namespace => self.add_namespace(name).await?,
            DeleteCascade::Definition => self.add_definition(name).await?,
            _ if !object.takes_dependents(request, orphans) => {}
            // The object was counted with its own owner, and so were its dependents.
            _ if !object.is_terminating() && self.is_paid(object) => {}
            DeleteCascade::Workload(kind) => {
                self.shrink(request, kind, object, None).await?;
                self.note_owner(object, true);
            }
            DeleteCascade::Dependents => self.note_owner(object, false),
        }
        Ok(())
    }

    /// Adds the pods and claims that go when the workload of `request` changes from `before` to `after`.
    pub(super) async fn shrink(
        &mut self,
        request: &RequestInfo,
        kind: WorkloadKind,
        before: &StoredObject,
        after: Option<&StoredObject>,
    ) -> Result<(), ReplyWithoutSending> {
        let mut deployment = None;
        if let Some(name) = before.deployment().filter(|_| kind == WorkloadKind::ReplicaSet)
            && after.map_or(0, |it| kind.pods(it)) < kind.pods(before)
        {
            let (resource, namespace) = ("deployments".to_owned(), before.metadata.namespace.clone());
            let owner = RequestInfo { resource, namespace, name: name.to_owned(), ..request.clone() };
            deployment = match lookup::object(self.call, &owner, ListDetail::Whole).await? {
                ObjectLookup::Object(deployment) => Some(*deployment),
                ObjectLookup::Absent => Some(StoredObject::default()),
                ObjectLookup::Unknown(_) => None,
            };
        }
        let shrinkage = kind.shrinkage(request, before, after, deployment.as_ref());
        if !shrinkage.pods.is_empty() && self.is_in_terminating_namespace(request, before).await {
            return Ok(());
        }
        let claims = self.identify_claims(shrinkage.claims).await;
        for removal in shrinkage.pods.iter().chain(&claims) {
            if removal.uid.is_none_or(|uid| self.counted.insert(uid)) {
                self.breaker_rules.add_dependent(&mut self.estimate.cost, removal);
            }
        }
        self.estimate.cost.prepaid.extend(shrinkage.prepaid);
        Ok(())
    }

    /// All that a terminating Namespace holds is removed anyway, and was paid for if the operator deleted it.
    async fn is_in_terminating_namespace(&self, request: &RequestInfo, workload: &StoredObject) -> bool {
        let name = &workload.metadata.namespace;
        let namespace = RequestInfo {
            version: "v1".to_owned(),
            resource: "namespaces".to_owned(),
            namespace: name.clone(),
            name: name.clone(),
            cluster: request.cluster.clone(),
            ..RequestInfo::to(Verb::Get)
        };
        let found = lookup::object(self.call, &namespace, ListDetail::Metadata).await;
        matches!(found, Ok(ObjectLookup::Object(it)) if it.is_terminating())
    }

    /// Replaces what a StatefulSet's templates say of its claims by the claims themselves, as far as those can be listed.
    async fn identify_claims(&self, claims: Vec<ObjectRemoval>) -> Vec<ObjectRemoval> {
        let Some(first) = claims.first() else { return claims };
        let request = RequestInfo { version: "v1".to_owned(), ..first.request.clone() };
        if self.breaker_rules.cascade_rules_for(&request, "", &request.resource).is_empty() {
            return Vec::new();
        }
        let Ok(mut pages) = resources::list(self.call, &request) else { return claims };
        let (unnamed, named): (Vec<_>, Vec<_>) =
            claims.into_iter().partition(|it| it.request.name.is_empty());
        let mut by_name: HashMap<_, _> = named.into_iter().map(|it| (it.request.name.clone(), it)).collect();
        while let Ok(Some(objects)) = pages.next_objects().await {
            for object in &objects {
                if let Some(claim) = by_name.get_mut(&object.metadata.name) {
                    *claim = self.removal(&request, object).await;
                }
            }
        }
        by_name.into_values().chain(unnamed).collect()
    }

    pub(super) async fn add_namespace(&mut self, name: &str) -> Result<(), ReplyWithoutSending> {
        let place = RequestInfo { namespace: name.to_owned(), ..self.request.clone() };
        match resources::resolve(self.call, &place, &self.breaker_rules.cascade_resources(&place)).await {
            Ok(resources) => {
                for resource in resources {
                    self.add_contents(&resource, false).await?;
                }
            }
            Err(failure) => {
                self.note_list_failure(&self.breaker_rules.cascade_rules(&place), failure, None)?
            }
        }
        Ok(())
    }

    async fn add_definition(&mut self, name: &str) -> Result<(), ReplyWithoutSending> {
        let (resource, group) = name.split_once('.').unwrap_or_default();
        let wanted = [(group.to_owned(), resource.to_owned())].into();
        match resources::resolve(self.call, self.request, &wanted).await {
            Ok(resources) => {
                for resource in resources {
                    self.add_contents(&resource, true).await?;
                }
            }
            Err(failure) => {
                self.note_list_failure(&self.breaker_rules.cascade_rules(self.request), failure, None)?
            }
        }
        Ok(())
    }

    /// Adds all the objects of `resource`. If they `are_owners`, their dependents are to be looked for.
    async fn add_contents(
        &mut self,
        resource: &RequestInfo,
        are_owners: bool,
    ) -> Result<(), ReplyWithoutSending> {
        let paying = if are_owners {
            self.breaker_rules.cascade_rules(self.request)
        } else {
            self.breaker_rules.cascade_rules_for(resource, &resource.group, &resource.resource)
        };
        if paying.is_empty() {
            return Ok(());
        }
        match self.add_listed(resource, are_owners).await {
            Ok(()) | Err(Refusal::Relayed { code: 404, .. }) => Ok(()),
            Err(failure) => self.note_list_failure(&paying, failure, Some(resource)),
        }
    }

    async fn add_listed(&mut self, resource: &RequestInfo, are_owners: bool) -> Result<(), Refusal> {
        let mut pages = resources::list(self.call, resource)?;
        while !self.gives_up()
            && let Some(objects) = pages.next_objects().await?
        {
            for object in &objects {
                if self.add_once(resource, object).await && are_owners && !object.is_terminating() {
                    self.note_owner(object, false);
                }
            }
        }
        Ok(())
    }

    /// Adds an object that Kubernetes removes. Returns false if it had been counted already.
    pub(super) async fn add_once(&mut self, resource: &RequestInfo, object: &StoredObject) -> bool {
        let is_new = self.note_counted(object);
        if is_new {
            let removal = self.removal(resource, object).await;
            self.breaker_rules.add_dependent(&mut self.estimate.cost, &removal);
        }
        is_new
    }

    /// Returns false if `object` had been counted already.
    pub(super) fn note_counted(&mut self, object: &StoredObject) -> bool {
        let Some(uid) = object.uid() else { return true };
        if self.counted.len() < MAX_FOLLOWED_OBJECTS {
            self.counted.insert(uid)
        } else {
            !self.counted.contains(&uid)
        }
    }

    pub(super) fn note_owner(&mut self, object: &StoredObject, has_counted_pods: bool) {
        if self.owners.len() >= MAX_FOLLOWED_OBJECTS {
            let why =
                format!("the dependents of more than {MAX_FOLLOWED_OBJECTS} objects would have to be found");
            return self.mark_uncounted(&self.breaker_rules.cascade_rules(self.request), &why);
        }
        self.owners.extend(object.uid());
        self.workloads.extend(object.uid().filter(|_| has_counted_pods));
    }
}
