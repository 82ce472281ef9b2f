//! The objects that the garbage collector removes with their owners, found by listing the resources that rules name.

use std::collections::BTreeSet;

use ctrlmesh_api::resource::names::{ANY, is_builtin_group, plural_of};
use ctrlmesh_policy::breaker::{DeleteCascade, StoredObject, uid_digest};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::RequestInfo;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::estimate::CostEstimator;
use super::resources;
use crate::call::ReplyWithoutSending;
use crate::call::lookup::{self, ObjectLookup};
use crate::call::pages::ListDetail;

/// How many generations of dependents are followed.
const DEPTH: usize = 4;
/// The workloads through which a custom resource usually owns its pods.
const WORKLOADS: [(&str, &str); 4] =
    [("apps", "statefulsets"), ("apps", "deployments"), ("apps", "daemonsets"), ("batch", "jobs")];

impl CostEstimator<'_> {
    /// Adds the dependents of the owners that have been noted.
    pub(super) async fn add_dependents(&mut self, cascade: DeleteCascade) -> Result<(), ReplyWithoutSending> {
        if self.owners.is_empty() || self.gives_up() {
            return Ok(());
        }
        let resources = match resources::resolve(self.call, self.request, &self.searched(cascade)).await {
            Ok(resources) => resources,
            Err(failure) => {
                return self.note_list_failure(
                    &self.breaker_rules.cascade_rules(self.request),
                    failure,
                    None,
                );
            }
        };
        // Listing again for each generation keeps in memory only the objects that go.
        for _ in 0..DEPTH {
            let owners = self.owners.len();
            for resource in &resources {
                match self.add_owned(resource).await {
                    // What the caller may not see cannot be shown to be a dependent.
                    Ok(()) | Err(ReplyWithoutSending::Refused(Refusal::Relayed { code: 403..=405, .. })) => {}
                    Err(ReplyWithoutSending::Refused(failure)) => {
                        self.note_list_failure(
                            &self.breaker_rules.cascade_rules(self.request),
                            failure,
                            Some(resource),
                        )?;
                    }
                    Err(answered) => return Err(answered),
                }
            }
            if self.owners.len() == owners {
                break;
            }
        }
        Ok(())
    }

    /// The groups and resources to look for dependents in.
    fn searched(&self, cascade: DeleteCascade) -> BTreeSet<(String, String)> {
        let (breaker_rules, request) = (self.breaker_rules, self.request);
        let mut searched = breaker_rules.cascade_resources(request);
        // Listing every resource for each delete would cost too much, so a wildcard stands for these two.
        let paid_for = ["pods", "persistentvolumeclaims"]
            .into_iter()
            .filter(|it| !breaker_rules.cascade_rules_for(request, "", it).is_empty())
            .collect::<Vec<_>>();
        searched.extend(paid_for.iter().map(|it| (String::new(), (*it).to_owned())));
        let is_workload = matches!(cascade, DeleteCascade::Workload(_));
        searched.retain(|(_, resource)| resource != ANY && !(is_workload && resource == "pods"));
        if cascade == DeleteCascade::Definition || !is_builtin_group(&request.group) {
            let workloads = WORKLOADS.into_iter().filter(|_| !paid_for.is_empty());
            let more = workloads.chain([("", "namespaces")]);
            searched.extend(more.map(|(group, resource)| (group.to_owned(), resource.to_owned())));
        }
        searched
    }

    async fn add_owned(&mut self, resource: &RequestInfo) -> Result<(), ReplyWithoutSending> {
        let mut pages = resources::list(self.call, resource)?;
        while !self.gives_up()
            && let Some(objects) = pages.next_objects().await?
        {
            for object in &objects {
                if self.loses_its_owners(object).await? {
                    self.add_dependent(resource, object).await?;
                }
            }
        }
        Ok(())
    }

    async fn add_dependent(
        &mut self,
        resource: &RequestInfo,
        object: &StoredObject,
    ) -> Result<(), ReplyWithoutSending> {
        let mut owners = object.metadata.owner_references.iter().filter_map(|it| uid_digest(&it.uid));
        let has_counted_pods = owners.any(|owner| self.workloads.contains(&owner));
        if (has_counted_pods && resource.is("", "pods"))
            || !self.add_once(resource, object).await
            || object.is_terminating()
        {
            return Ok(());
        }
        match DeleteCascade::of(resource) {
            Some(DeleteCascade::Workload(kind)) if !has_counted_pods && !self.is_paid(object) => {
                let (namespace, name) = (object.metadata.namespace.clone(), object.metadata.name.clone());
                let request = RequestInfo { namespace, name, ..resource.clone() };
                match lookup::object(self.call, &request, ListDetail::Whole).await? {
                    ObjectLookup::Object(whole) => self.shrink(&request, kind, &whole, None).await?,
                    ObjectLookup::Absent => {}
                    ObjectLookup::Unknown(why) => {
                        self.mark_uncounted(&self.breaker_rules.paying_for_workload(&request, kind), &why)
                    }
                }
                self.note_owner(object, true);
            }
            Some(DeleteCascade::Namespace) => self.add_namespace(&object.metadata.name).await?,
            Some(DeleteCascade::Workload(_)) => self.note_owner(object, true),
            Some(_) => self.note_owner(object, has_counted_pods),
            None => {}
        }
        Ok(())
    }

    /// Whether `object` has an owner that is being removed, and none that stays.
    async fn loses_its_owners(&self, object: &StoredObject) -> Result<bool, ReplyWithoutSending> {
        let goes =
            |owner: &OwnerReference| uid_digest(&owner.uid).is_some_and(|uid| self.owners.contains(&uid));
        let owners = &object.metadata.owner_references;
        if !owners.iter().any(goes) || object.uid().is_some_and(|uid| self.counted.contains(&uid)) {
            return Ok(false);
        }
        for owner in owners {
            if !goes(owner) && self.stays(owner, &object.metadata.namespace).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether `owner` is known to exist in `namespace`, or as a cluster-scoped object. A reference gives only
    /// the kind, so an owner whose resource has an unusual plural is taken to be gone.
    async fn stays(&self, owner: &OwnerReference, namespace: &str) -> Result<bool, ReplyWithoutSending> {
        let (group, version) = owner.api_version.split_once('/').unwrap_or(("", &owner.api_version));
        for namespace in [namespace, ""] {
            let request = RequestInfo {
                group: group.to_owned(),
                version: version.to_owned(),
                resource: plural_of(&owner.kind),
                namespace: namespace.to_owned(),
                name: owner.name.clone(),
                ..self.request.clone()
            };
            if let ObjectLookup::Object(it) =
                lookup::object(self.call, &request, ListDetail::Metadata).await?
            {
                return Ok(it.metadata.uid == owner.uid && !it.is_terminating());
            }
        }
        Ok(false)
    }
}
