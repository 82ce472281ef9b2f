//! Fills a cluster with objects, evenly over one namespace for each of the 32 hash values.

use anyhow::Result;
use ctrlmesh_tests::{Cluster, Value};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::objects;

pub const NAMESPACES: usize = 32;

/// Creates `count` objects, and returns the namespace and name of each.
pub async fn with(
    cluster: &Cluster,
    count: usize,
    object: impl Fn(&str, usize) -> Value,
) -> Result<Vec<(String, String)>> {
    for index in 0..NAMESPACES {
        cluster.ensure_namespace(&namespace(index)).await?;
    }
    let admin = cluster.admin().connect().await?;
    let create = async |number| {
        let namespace = namespace(number % NAMESPACES);
        let created = admin.create(object(&namespace, number)).await?;
        Ok((namespace, created["metadata"]["name"].as_str().unwrap_or_default().to_owned()))
    };
    stream::iter(0..count).map(create).buffer_unordered(8).try_collect().await
}

/// Creates `count` Pods, and reports them running as a kubelet would.
pub async fn with_pods(cluster: &Cluster, count: usize) -> Result<()> {
    let (admin, status) = (cluster.admin().connect().await?, objects::pod_status());
    for (namespace, name) in with(cluster, count, objects::pod).await? {
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/status?fieldManager=kubelet");
        admin.merge(path, status.clone()).await?;
    }
    Ok(())
}

/// Two letters whose sum grows by one with `index`.
fn namespace(index: usize) -> String {
    let letter = |offset: usize| char::from(b'a' + offset as u8);
    format!("team-{}{}", letter(index / 2), letter(index.div_ceil(2)))
}
