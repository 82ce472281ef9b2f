//! The official Python and Node clients and fabric8, each with its stock in-cluster set-up, see only their shard.

// With the clients that CI covers, so that one command tries them all.
#[path = "../e2e/stock_clients/mod.rs"]
mod stock_clients;

use ctrlmesh_tests::operator::{ClientEventKind, ClientLibrary};
use ctrlmesh_tests::{Backend, Result, on_each_backend};

use self::stock_clients::shards::{Election, informer_sees_only_its_shard};

on_each_backend!(
    python_lists_and_watches,
    node_informs,
    fabric8_informs_over_a_websocket,
    fabric8_elects_a_leader_a_shard
);

async fn python_lists_and_watches(backend: Backend) -> Result<()> {
    informer_sees_only_its_shard(backend, ClientLibrary::Python).await.map(drop)
}

async fn node_informs(backend: Backend) -> Result<()> {
    informer_sees_only_its_shard(backend, ClientLibrary::Node).await.map(drop)
}

async fn fabric8_informs_over_a_websocket(backend: Backend) -> Result<()> {
    let events = informer_sees_only_its_shard(backend, ClientLibrary::Fabric8).await?.events();
    let answers: Vec<_> =
        events.iter().filter(|event| event.kind == ClientEventKind::Watch).map(|it| it.status).collect();
    assert_eq!(answers, [101]);
    Ok(())
}

async fn fabric8_elects_a_leader_a_shard(backend: Backend) -> Result<()> {
    Election::hold(backend, ClientLibrary::Fabric8, &[]).await.map(drop)
}
