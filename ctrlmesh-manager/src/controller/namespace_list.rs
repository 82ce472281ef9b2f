//! Gives the names of the cluster's namespaces to the agents of sharded pods, which have no right to list them.
//!
//! The decisions are in [`ctrlmesh_control::namespace_list`].

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use ctrlmesh_api::resource::keys;
use ctrlmesh_control::namespace_list::lease;
use ctrlmesh_control::rbac::{MeshedServiceAccount, RbacGrant, namespace_list_grant, namespace_list_reader};
use ctrlmesh_control::snapshot::NamespaceSnapshot;
use ctrlmesh_policy::shard::NamespaceList;
use ctrlmesh_wire::group_resource::GroupResource;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::rbac::v1::Role;
use kube::api::ListParams;
use kube::discovery::Scope;
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tracing::warn;

use crate::apiserver::{ObjectWriter, concise_error, discover, get_opt, is_allowed};

/// How often the namespaces are listed, and each reader and each Lease is checked.
const REFRESH_INTERVAL: Duration = Duration::from_mins(1);
/// The list only saves work, so it must not hold up the steps that follow it for long.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(5);

/// Keeps a Lease with the [`NamespaceList`] in each namespace whose pods may read it.
#[derive(Default)]
pub struct NamespaceListPublisher {
    /// Held while listing, so that the reconciles of many namespaces share one list.
    latest: tokio::sync::Mutex<Option<(Instant, NamespaceList)>>,
    /// By namespace.
    refreshes: Mutex<BTreeMap<String, Refresh>>,
}

/// The last attempt to bring one namespace's Lease up to date.
#[derive(Clone)]
struct Refresh {
    at: Instant,
    /// The ServiceAccounts that had sharded pods.
    sharded: BTreeSet<String>,
    /// Those that are to have the grant.
    readers: BTreeSet<String>,
}

impl NamespaceListPublisher {
    /// Refreshes the namespace's Lease if that is due, and returns the grants to read it. After a failure those are the
    /// ones among the `existing` Roles, which are also the only record that there is a Lease to delete.
    pub async fn reconcile(
        &self,
        writer: &ObjectWriter,
        namespace: &NamespaceSnapshot,
        accounts: &[MeshedServiceAccount],
        existing: &[Role],
    ) -> Vec<RbacGrant> {
        let accounts: Vec<_> = accounts.iter().filter(|it| it.is_sharded).collect();
        let sharded: BTreeSet<_> = accounts.iter().map(|it| it.name.clone()).collect();
        self.refreshes.lock().retain(|_, it| it.at.elapsed() < REFRESH_INTERVAL);
        let last = self.refreshes.lock().get(&namespace.name).cloned();
        let refresh = match last.filter(|it| it.sharded == sharded) {
            Some(refresh) => refresh,
            None => {
                let granted: BTreeSet<_> =
                    existing.iter().filter_map(namespace_list_reader).map(str::to_owned).collect();
                let has_lease = !granted.is_empty();
                let outcome =
                    timeout(REFRESH_TIMEOUT, self.refresh(writer, namespace, &accounts, has_lease)).await;
                let readers = outcome.context("the apiserver did not answer in time").flatten();
                let readers = readers.unwrap_or_else(|error| {
                    let (namespace, error) = (&namespace.name, format!("{error:#}"));
                    warn!(namespace, error, "cannot give agents the names of the namespaces to exclude");
                    granted
                });
                Refresh { at: Instant::now(), sharded, readers }
            }
        };
        let grants = refresh.readers.iter().map(|name| namespace_list_grant(&namespace.name, name)).collect();
        self.refreshes.lock().insert(namespace.name.clone(), refresh);
        grants
    }

    /// Writes or deletes the Lease, and returns the names of the `accounts` that may read it.
    async fn refresh(
        &self,
        writer: &ObjectWriter,
        namespace: &NamespaceSnapshot,
        accounts: &[&MeshedServiceAccount],
        has_lease: bool,
    ) -> Result<BTreeSet<String>> {
        let (client, mut readers) = (writer.client(), BTreeSet::new());
        let resources = namespace.resources_that_show_namespaces();
        for account in accounts {
            for resource in &resources {
                let shows = shows_namespaces(client, account, resource).await;
                if shows
                    .with_context(|| format!("cannot review {}'s right to list {resource}", account.name))?
                {
                    readers.insert(account.name.clone());
                    break;
                }
            }
        }
        if !readers.is_empty() {
            let list = self.list(client).await?;
            let stored = get_opt::<Lease>(client, &namespace.name, NamespaceList::LEASE).await?;
            let stored = stored.as_ref().and_then(|it| it.annotations().get(keys::NAMESPACE_LIST));
            if stored.map(String::as_str) != Some(list.as_str()) {
                writer.apply(&lease(&namespace.name, &list)).await?;
            }
        } else if has_lease {
            writer.delete(&lease(&namespace.name, &NamespaceList::default())).await?;
        }
        Ok(readers)
    }

    async fn list(&self, client: &Client) -> Result<NamespaceList> {
        let mut latest = self.latest.lock().await;
        if let Some((_, fresh)) = latest.as_ref().filter(|(listed, _)| listed.elapsed() < REFRESH_INTERVAL) {
            return Ok(fresh.clone());
        }
        let one_too_many = ListParams::default().limit(NamespaceList::MAX as u32 + 1);
        let page = Api::<Namespace>::all(client.clone()).list_metadata(&one_too_many).await;
        let page = page.map_err(concise_error).context("cannot list the namespaces")?;
        let list = NamespaceList::new(page.iter().filter_map(|it| it.metadata.name.as_deref()));
        Ok(latest.insert((Instant::now(), list)).1.clone())
    }
}

/// Whether `account` can learn of other namespaces by listing `resource`. A cluster-scoped one shows none, and every
/// user may list some of those.
async fn shows_namespaces(
    client: &Client,
    account: &MeshedServiceAccount,
    resource: &GroupResource,
) -> Result<bool> {
    Ok(is_allowed(client, &account.list_review(resource)).await?
        && (resource.to_string() == "namespaces"
            || matches!(discover(client, resource).await?, Some((_, Scope::Namespaced)))))
}
