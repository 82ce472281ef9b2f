use ctrlmesh_tests::operator::ClientLibrary;
use ctrlmesh_tests::{Backend, Result, on_each_backend};

use super::shards::informer_sees_only_its_shard;

on_each_backend!(a_watcher_pages_and_watches, a_watcher_streams_its_list);

async fn a_watcher_pages_and_watches(backend: Backend) -> Result<()> {
    informer_sees_only_its_shard(backend, ClientLibrary::KubeRs).await.map(drop)
}

async fn a_watcher_streams_its_list(backend: Backend) -> Result<()> {
    informer_sees_only_its_shard(backend, ClientLibrary::KubeRsStreaming).await.map(drop)
}
