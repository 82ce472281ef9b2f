//! A page is not empty while more of the shard's objects follow.

use anyhow::Context;
use ctrlmesh_tests::manifest::{config_map, shard};
use ctrlmesh_tests::{Backend, Cluster, Result};
use ctrlmesh_wire::request::escape;

const MAPS: &str = "/api/v1/configmaps";

#[tokio::test]
async fn a_limit_of_one_finds_an_object_behind_thousands_of_foreign_ones_in_a_few_requests() -> Result<()> {
    let cluster = Cluster::start().await?;
    let foreign = (0..3000).map(|index| {
        let name = format!("c{index}");
        (format!("/registry/configmaps/a-theirs/{name}"), config_map("a-theirs", &name))
    });
    cluster.put_in_etcd(foreign).await?;
    let (admin, mine) = (cluster.admin(), cluster.namespace("b-mine").await?);
    for name in ["first", "second"] {
        admin.create(config_map(&mine, name)).await?;
    }
    let pod = cluster.pod(Backend::Auto).policy(shard("east", &[&mine]).to_string()).start().await?;
    let client = pod.client()?.connect().await?;

    let page = client.get(format!("{MAPS}?limit=1&timeout=77s")).send().await?.success()?;
    assert_eq!(page.names()?, ["first"]);
    cluster.audit_event(&page.headers).await?;
    let mut requests: Vec<_> =
        cluster.audit("timeout=77s")?.iter().map(|it| it["auditID"].to_string()).collect();
    requests.sort();
    requests.dedup();
    assert_eq!(requests.len(), 8, "the first page, six steps, and the last step again");
    assert_eq!(client.paged_names(&format!("{MAPS}?"), 1).await?, ["first", "second"]);

    let none = client
        .read(format!("{MAPS}?limit=1&fieldSelector=metadata.name!%3Dfirst,metadata.name!%3Dsecond"))
        .await?;
    assert!(none["items"][0].is_null() && none["metadata"]["continue"].is_null(), "{none}");

    let token = escape(page.json()?["metadata"]["continue"].as_str().context("no token")?);
    admin.create(config_map(&mine, "third")).await?;
    cluster.compact_etcd().await?;
    // Until the watch cache hears of the compaction, it can still serve the token.
    cluster.restart_apiserver().await?;
    let next = format!("{MAPS}?limit=1&continue={token}");
    ctrlmesh_tests::eventually("the token has expired", || async {
        let reply = pod.client()?.get(&next).send().await?;
        anyhow::ensure!(
            reply.status == 410 && reply.json()?["metadata"]["continue"].is_string(),
            "{reply:?}"
        );
        Ok(())
    })
    .await
}
