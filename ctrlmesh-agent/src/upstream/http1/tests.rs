//! Tests of which HTTP/1.1 connection a request is sent on.

use bytes::Bytes;
use futures_util::future::join_all;
use http::Request;
use http::header::{CONNECTION, UPGRADE};
use serde_json::json;

use super::MAX_IDLE;
use crate::body::RequestBody;
use crate::call::read_whole;
use crate::testing::FakeApiserver;
use crate::upstream::Upstream;

fn get(path: &str) -> Request<()> {
    Request::get(format!("https://kubernetes.default.svc{path}")).body(()).unwrap()
}

fn upgrade(path: &str) -> Request<()> {
    let mut head = get(path);
    head.headers_mut().insert(CONNECTION, "Upgrade".parse().unwrap());
    head.headers_mut().insert(UPGRADE, "SPDY/3.1".parse().unwrap());
    head
}

/// The status of the reply, once all of that has come. `None` if there is no reply.
async fn send(upstream: &Upstream, head: Request<()>) -> Option<u16> {
    let reply = upstream.send(&head, &mut RequestBody::Whole(Bytes::new())).await.ok()?;
    Some(read_whole(reply).await.unwrap().status().as_u16())
}

/// The number of the connection that each request came on.
fn connections(apiserver: &FakeApiserver) -> Vec<usize> {
    apiserver.received().iter().map(|request| request.connection).collect()
}

#[tokio::test]
async fn a_connection_is_used_again() {
    let apiserver = FakeApiserver::start().await;
    let upstream = apiserver.upstream();
    upstream.reach().await.unwrap();
    send(&upstream, get("/a")).await;
    send(&upstream, get("/b")).await;
    assert_eq!(connections(&apiserver), [0, 0]);
}

#[tokio::test]
async fn the_host_is_sent_in_a_header() {
    let apiserver = FakeApiserver::start().await;
    send(&apiserver.upstream(), get("/a?b=c")).await;
    assert_eq!(apiserver.lines(), ["GET /a?b=c"]);
    assert_eq!(apiserver.received()[0].headers["host"], "kubernetes.default.svc");
}

#[tokio::test]
async fn a_busy_connection_is_not_handed_out() {
    let apiserver = FakeApiserver::start().await;
    let upstream = apiserver.upstream();
    apiserver.stall(true);
    let overtake = async {
        apiserver.until_received(1).await;
        assert!(upstream.http1.take_idle().is_none());
        apiserver.stall(false);
    };
    tokio::join!(send(&upstream, get("/slow")), overtake);
    assert!(upstream.http1.take_idle().is_some());
}

#[tokio::test]
async fn after_a_burst_only_so_many_connections_stay_idle() {
    let apiserver = FakeApiserver::start().await;
    let (upstream, burst) = (apiserver.upstream(), MAX_IDLE + 4);
    apiserver.stall(true);
    let answer = async {
        apiserver.until_received(burst).await;
        apiserver.stall(false);
    };
    tokio::join!(join_all((0..burst).map(|_| send(&upstream, get("/slow")))), answer);
    assert_eq!(std::iter::from_fn(|| upstream.http1.take_idle()).count(), MAX_IDLE);
}

/// An upgrade has a connection of its own. While HTTP/2 carries all else, nothing takes one out of the pool.
#[tokio::test]
async fn the_connections_of_refused_upgrades_do_not_pile_up() {
    let upstream = FakeApiserver::start().await.upstream();
    for _ in 0..2 * MAX_IDLE {
        assert_eq!(send(&upstream, upgrade("/exec")).await, Some(404));
    }
    // The last one was busy when it was added.
    assert_eq!(upstream.http1.lock().len(), MAX_IDLE + 1);
}

#[tokio::test]
async fn a_closed_connection_is_dropped() {
    let apiserver = FakeApiserver::start().await;
    let upstream = apiserver.upstream();
    apiserver.hang_up_on("GET /a");
    assert_eq!([send(&upstream, get("/a")).await, send(&upstream, get("/b")).await], [None, Some(404)]);
    assert_eq!((connections(&apiserver), upstream.http1.lock().len()), (vec![0, 1], 1));
}

#[tokio::test]
async fn an_upgraded_connection_is_never_used_again() {
    let apiserver = FakeApiserver::start().await;
    let upstream = apiserver.upstream();
    apiserver.on("GET /exec", 101, json!(null));
    let tunnel = upstream.send(&upgrade("/exec"), &mut RequestBody::Whole(Bytes::new())).await.unwrap();
    assert_eq!(tunnel.status(), 101);
    assert!(upstream.http1.take_idle().is_none());
    send(&upstream, get("/a")).await;
    assert_eq!(connections(&apiserver), [0, 1]);
}
