//! Keeps the Roles and RoleBindings of one namespace's accounts.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use ctrlmesh_control::access::{Account, Grant, LOCK_VERBS};
use ctrlmesh_control::namespace::Namespace;
use ctrlmesh_handover::report::LockUse;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kube::{Api, ResourceExt};
use tokio::time::Instant;

use super::world::World;
use super::write::{Object, Writer, explain, post};

/// How long the answer to an access review is used.
const REVIEW_LIFE: Duration = Duration::from_secs(5);

type Reviews = BTreeMap<(String, String, LockUse), (Instant, Vec<&'static str>)>;

#[derive(Default)]
pub struct Grants {
    reviews: Mutex<Reviews>,
}

impl Grants {
    pub async fn reconcile(&self, writer: &Writer, world: &World, namespace: &Namespace) -> Vec<Result<()>> {
        let (mut wanted, mut results) = (Vec::new(), Vec::new());
        for account in namespace.accounts() {
            wanted.push(account.agent_grant());
            match self.lock_grants(writer, &account).await {
                Ok(grants) => wanted.extend(grants),
                Err(error) => results.push(Err(error)),
            }
        }
        // A review that failed is no reason to take a leader's lock away.
        let may_remove = results.is_empty();
        let (roles, bindings): (Vec<_>, Vec<_>) = wanted.into_iter().map(|it| (it.role, it.binding)).unzip();
        let (old_roles, old_bindings) = (world.roles.of(&namespace.name), world.bindings.of(&namespace.name));
        for role in differing(&roles, &old_roles, |new, old| new.rules == old.rules) {
            results.push(writer.apply(role).await);
        }
        for binding in differing(&bindings, &old_bindings, |new, old| new.subjects == old.subjects) {
            results.push(writer.apply(binding).await);
        }
        if may_remove {
            for binding in differing(&old_bindings, &bindings, |_, _| true) {
                results.push(writer.delete(binding).await);
            }
            for role in differing(&old_roles, &roles, |_, _| true) {
                results.push(writer.delete(role).await);
            }
        }
        results
    }

    async fn lock_grants(&self, writer: &Writer, account: &Account) -> Result<Vec<Grant>> {
        let mut allowed = Vec::new();
        for lock in &account.locks {
            let verbs = self.verbs(writer, account, lock).await;
            allowed.push((
                lock,
                verbs.with_context(|| format!("cannot review {}'s right to {}", account.name, lock.name))?,
            ));
        }
        Ok(account.lock_grants(&allowed))
    }

    /// What `account` may do to the original of `lock`.
    async fn verbs(&self, writer: &Writer, account: &Account, lock: &LockUse) -> Result<Vec<&'static str>> {
        // Every shard's lock has the same original.
        let original = LockUse { renamed: String::new(), ..lock.clone() };
        let key = (account.namespace.clone(), account.name.clone(), original);
        if let Some((_, verbs)) = self.fresh_reviews().get(&key) {
            return Ok(verbs.clone());
        }
        let (api, mut verbs) = (Api::<SubjectAccessReview>::all(writer.0.clone()), Vec::new());
        for verb in LOCK_VERBS {
            let status = api.create(&post(), &account.review(lock, verb)).await.map_err(explain)?.status;
            verbs.extend(status.is_some_and(|status| status.allowed).then_some(verb));
        }
        self.fresh_reviews().insert(key, (Instant::now(), verbs.clone()));
        Ok(verbs)
    }

    fn fresh_reviews(&self) -> MutexGuard<'_, Reviews> {
        let mut reviews = self.reviews.lock().unwrap_or_else(PoisonError::into_inner);
        reviews.retain(|_, (asked, _)| asked.elapsed() < REVIEW_LIFE);
        reviews
    }
}

/// Those of `these` for which `those` have no object of the same name that is `alike`.
fn differing<'a, K: Object>(these: &'a [K], those: &[K], alike: fn(&K, &K) -> bool) -> Vec<&'a K> {
    let is_twin =
        |a: &K, b: &K| a.namespace() == b.namespace() && a.name_any() == b.name_any() && alike(a, b);
    these.iter().filter(|this| !those.iter().any(|that| is_twin(this, that))).collect()
}
