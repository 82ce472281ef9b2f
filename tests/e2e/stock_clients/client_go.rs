use ctrlmesh_tests::operator::{ClientEventKind, ClientLibrary, OperatorProcess};
use ctrlmesh_tests::{Backend, Result, on_each_backend};

use super::shards::{Election, informer_sees_only_its_shard};

on_each_backend!(an_informer_lists_and_watches, an_informer_streams_its_list, each_shard_elects_one_leader);

async fn an_informer_lists_and_watches(backend: Backend) -> Result<()> {
    let operator = informer_sees_only_its_shard(backend, ClientLibrary::ClientGo).await?;
    assert_eq!(protobuf_reads(&operator), [ClientEventKind::List, ClientEventKind::Watch]);
    Ok(())
}

async fn an_informer_streams_its_list(backend: Backend) -> Result<()> {
    let operator = informer_sees_only_its_shard(backend, ClientLibrary::ClientGoStreaming).await?;
    // client-go hides a streaming list that fails by falling back to an ordinary one.
    assert_eq!(protobuf_reads(&operator), [ClientEventKind::StreamingList]);
    Ok(())
}

async fn each_shard_elects_one_leader(backend: Backend) -> Result<()> {
    // The lease outlasts the test's patience, so only a release can hand it over.
    let flags = ["--inform=false", "--lease-duration=5m"];
    let election = Election::hold(backend, ClientLibrary::ClientGo, &flags).await?;
    let [east_leader, _, follower] = &election.operators;

    assert!(east_leader.stop().await?.success());
    follower.wait_for(ClientEventKind::Leading).await?;
    election.assert_holders(2, 1).await
}

/// The lists and watches that it was served, each of which must have been in protobuf.
fn protobuf_reads(operator: &OperatorProcess) -> Vec<ClientEventKind> {
    let mut reads = operator.events();
    reads.retain(|event| {
        matches!(event.kind, ClientEventKind::List | ClientEventKind::StreamingList | ClientEventKind::Watch)
            && event.status == 200
    });
    for read in &reads {
        assert!(read.content_type.starts_with("application/vnd.kubernetes.protobuf"), "{read:?}");
    }
    reads.iter().map(|read| read.kind).collect()
}
