//! One watch, and what is kept of its objects.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt::Debug;
use std::pin::pin;

use futures_util::StreamExt;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tracing::warn;

use super::queue::Queue;

/// By the namespace that they bear on, then by their own namespace and name.
type Objects<T> = BTreeMap<String, BTreeMap<(String, String), T>>;

/// Holds `None` until the first list is in.
pub struct Cache<T>(watch::Sender<Option<Objects<T>>>);

/// How to make a [`Cache`] of the objects of an API.
pub struct Source<K, T> {
    pub api: Api<K>,
    pub label_selector: String,
    /// The namespace that an object bears on, and what to keep of it.
    pub digest: fn(&K) -> Option<(String, T)>,
    /// Whether an update calls for a pass.
    pub matters: fn(&T, &T) -> bool,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(watch::Sender::new(None))
    }
}

impl<T: Clone> Cache<T> {
    pub fn of(&self, namespace: &str) -> Vec<T> {
        let objects = self.0.borrow();
        objects.iter().filter_map(|it| it.get(namespace)).flat_map(BTreeMap::values).cloned().collect()
    }

    pub fn namespaces(&self) -> Vec<String> {
        self.0.borrow().iter().flat_map(BTreeMap::keys).cloned().collect()
    }

    pub async fn listed(&self) {
        // It fails only without a sender, and this is the sender.
        let _ = self.0.subscribe().wait_for(Option::is_some).await;
    }

    pub async fn follow<K>(&self, source: Source<K, T>, queue: &Queue) -> Infallible
    where
        K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let config = watcher::Config::default().labels(&source.label_selector);
        let mut events = pin!(watcher(source.api.clone(), config).default_backoff());
        let mut listing = Objects::new();
        loop {
            match events.next().await {
                Some(Ok(Event::Init)) => listing.clear(),
                Some(Ok(Event::InitApply(object))) => insert(&mut listing, &object, (source.digest)(&object)),
                Some(Ok(Event::InitDone)) => {
                    let before = self.0.send_replace(Some(std::mem::take(&mut listing)));
                    let namespaces =
                        before.into_iter().flat_map(BTreeMap::into_keys).chain(self.namespaces());
                    namespaces.for_each(|namespace| queue.push(namespace));
                }
                Some(Ok(Event::Apply(object))) => {
                    self.update(&object, (source.digest)(&object), source.matters, queue)
                }
                Some(Ok(Event::Delete(object))) => self.update(&object, None, source.matters, queue),
                Some(Err(error)) => {
                    warn!(%error, watch = source.api.resource_url(), "cannot watch; check the CRDs and the manager's RBAC");
                }
                None => return std::future::pending().await,
            }
        }
    }

    fn update(
        &self,
        object: &impl Resource,
        new: Option<(String, T)>,
        matters: fn(&T, &T) -> bool,
        queue: &Queue,
    ) {
        self.0.send_modify(|objects| {
            let Some(objects) = objects else { return };
            let old = remove(objects, object);
            if !matches!((&old, &new), (Some(old), Some(new)) if old.0 == new.0 && !matters(&old.1, &new.1)) {
                old.iter().chain(&new).for_each(|(namespace, _)| queue.push(namespace.clone()));
            }
            insert(objects, object, new);
        });
    }
}

fn key(object: &impl Resource) -> (String, String) {
    (object.namespace().unwrap_or_default(), object.name_any())
}

fn insert<T>(objects: &mut Objects<T>, object: &impl Resource, digest: Option<(String, T)>) {
    if let Some((namespace, kept)) = digest {
        objects.entry(namespace).or_default().insert(key(object), kept);
    }
}

fn remove<T>(objects: &mut Objects<T>, object: &impl Resource) -> Option<(String, T)> {
    let key = key(object);
    // All but a lock's grants are filed under their own namespace.
    let own = objects.get_key_value(&key.0).into_iter();
    let namespace = own.chain(objects.iter()).find(|(_, filed)| filed.contains_key(&key))?.0.clone();
    let filed = objects.get_mut(&namespace)?;
    let old = filed.remove(&key)?;
    if filed.is_empty() {
        objects.remove(&namespace);
    }
    Some((namespace, old))
}
