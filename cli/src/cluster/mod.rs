//! Reaches a cluster as kubectl does, and reads the objects that the commands need.

mod connect;
mod snapshot;

use std::fmt::{self, Debug};

use anyhow::{Context, Result};
pub use connect::{Connection, Reach, flags_last};
use k8s_openapi::NamespaceResourceScope;
use kube::api::ListParams;
use kube::core::Status;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
pub use snapshot::meshes;

/// How many objects one page of a list has.
const PAGE: u32 = 500;

/// An error response from the apiserver. It is displayed as just its message.
#[derive(Debug)]
struct Refused(Box<Status>);

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.message.trim())
    }
}

impl std::error::Error for Refused {}

/// Converts `error` to one that a person can read, without the dump of a whole `Status`.
pub fn plain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => Refused(status).into(),
        kube::Error::Service(cause) => {
            anyhow::Error::from_boxed(cause).context("the apiserver does not answer")
        }
        other => other.into(),
    }
}

/// The status code, if `error` is the apiserver's answer.
pub fn code(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Refused>().map(|it| it.0.code)
}

/// Runs a command that waits for the network.
pub fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

/// The API of a resource in one namespace or, with `None`, in all.
pub fn api<K>(client: &Client, namespace: Option<&str>) -> Api<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
{
    namespace.map_or_else(|| Api::all(client.clone()), |it| Api::namespaced(client.clone(), it))
}

/// Lists every object that `wanted` selects, a page at a time.
pub async fn list<K>(api: &Api<K>, wanted: ListParams) -> Result<Vec<K>>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    let resource = api.resource_url().rsplit('/').next().unwrap_or_default();
    let (mut items, mut page) = (Vec::new(), wanted.limit(PAGE));
    loop {
        let listed =
            api.list(&page).await.map_err(plain).with_context(|| format!("cannot list {resource}"))?;
        items.extend(listed.items.into_iter().map(|mut item| {
            item.meta_mut().managed_fields = None;
            item
        }));
        page.continue_token = listed.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(items);
        }
    }
}

/// List parameters with this label selector.
pub fn labelled(selector: &str) -> ListParams {
    ListParams::default().labels(selector)
}

/// List parameters that select the objects called `name`.
pub fn named(name: &str) -> ListParams {
    ListParams::default().fields(&format!("metadata.name={name}"))
}
