//! In every form of list and watch, a sharded pod gets the direct reply without the foreign objects.

mod decode;
mod fixture;
mod pages;

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use ctrlmesh_tests::{Client, Protocol, Result, Value, within};
use ctrlmesh_wire::request::escape;
use futures_util::StreamExt;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::Role;

use self::fixture::{Resource, ShardedListFixture};

const JSON: &str = "application/json";
const YAML: &str = "application/yaml";
const CBOR: &str = "application/cbor";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// One way to ask for objects.
#[derive(Debug)]
struct ListForm {
    accept: String,
    options: &'static str,
}

/// Every form in which the apiserver lists `resource`, or watches it.
fn forms(scene: &ShardedListFixture, resource: &Resource, is_watch: bool) -> Vec<ListForm> {
    let metadata = if is_watch { "PartialObjectMetadata" } else { "PartialObjectMetadataList" };
    let mut forms = vec![ListForm { accept: JSON.into(), options: "pretty=true" }];
    for encoding in [JSON, PROTOBUF, YAML, CBOR] {
        if (encoding == YAML && is_watch) || (encoding == CBOR && scene.cluster.minor_version() < 32) {
            continue;
        }
        if encoding != PROTOBUF || !resource.is_custom {
            forms.push(ListForm { accept: encoding.into(), options: "" });
        }
        let mut views = vec![(metadata, "v1", ""), (metadata, "v1beta1", "")];
        if [JSON, YAML].contains(&encoding) {
            views.extend([("Table", "v1", ""), ("Table", "v1beta1", "")]);
            views.extend([("Table", "v1", "includeObject=None"), ("Table", "v1", "includeObject=Object")]);
        }
        for (kind, version, options) in views {
            forms.push(ListForm {
                accept: format!("{encoding};as={kind};g=meta.k8s.io;v={version}"),
                options,
            });
        }
    }
    forms
}

/// Takes out the last cell of each row, which is an age.
fn forget_ages(table: &mut Value) {
    for row in table.get_mut("rows").and_then(Value::as_array_mut).into_iter().flatten() {
        row["cells"].as_array_mut().map(Vec::pop);
    }
}

/// The pod's connections, one for each version of HTTP.
async fn connections(scene: &ShardedListFixture) -> Result<[Client; 2]> {
    let [first, second] = Protocol::BOTH.map(|protocol| scene.pod.client().map(|it| it.protocol(protocol)));
    Ok([first?.connect().await?, second?.connect().await?])
}

/// A list's `Content-Type`, and the list.
async fn list(client: &Client, path: &str, form: &ListForm) -> Result<(String, Value)> {
    let request = client.get(format!("{path}&{}", form.options)).header("accept", &form.accept);
    let reply = request.send().await?.success()?;
    let mut list = decode::list(&form.accept, &reply.body).with_context(|| format!("{form:?}: {reply:?}"))?;
    forget_ages(&mut list);
    Ok((reply.header("content-type").context("no content type")?.to_owned(), list))
}

#[tokio::test]
async fn lists_whole_and_in_pages() -> Result<()> {
    let scene = ShardedListFixture::new(0).await?;
    let (direct, meshed) = (scene.pod.direct_client()?.connect().await?, connections(&scene).await?);
    for resource in &scene.resources {
        // The limit that gives the same page directly. It is searched for once, since no form changes it.
        let mut direct_limits = BTreeMap::new();
        for (form, limit) in
            forms(&scene, resource, false).iter().flat_map(|form| [(form, 0), (form, 1), (form, 3)])
        {
            let mut from = format!("resourceVersion={}&resourceVersionMatch=Exact", resource.after);
            let mut seen = 0;
            loop {
                let path = format!("{}?limit={limit}&{from}", resource.path);
                let (content_type, page) = list(&meshed[0], &path, form).await?;
                assert_eq!(list(&meshed[1], &path, form).await?, (content_type.clone(), page.clone()));
                // The page is what is left of the direct one, or of a longer one if nothing is left of that.
                let longer = direct_limits.entry(path.clone()).or_insert(limit);
                seen += loop {
                    let path = format!("{}?limit={longer}&{from}", resource.path);
                    let (direct_type, direct) = list(&direct, &path, form).await?;
                    let (expected, count) = scene.own_part_of_list(direct)?;
                    let is_last = expected["metadata"]["continue"].as_str().is_none_or(str::is_empty);
                    if *longer == limit && count > 0 || is_last || expected["metadata"] == page["metadata"] {
                        assert_eq!((&content_type, &page), (&direct_type, &expected), "{path} {form:?}");
                        assert!((count > 0 || is_last) && (limit == 0 || count <= limit), "{path} {form:?}");
                        break count;
                    }
                    *longer += 1;
                };
                let Some(token) = page["metadata"]["continue"].as_str().filter(|it| !it.is_empty()) else {
                    break;
                };
                from = format!("continue={}", escape(token));
            }
            assert_eq!(seen, 2, "{} {form:?}", resource.path);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_large_list_for_a_caller_that_accepts_gzip() -> Result<()> {
    let scene = ShardedListFixture::new(50_000).await?;
    let (direct, meshed) = (scene.pod.direct_client()?.connect().await?, connections(&scene).await?);
    for resource in &scene.resources {
        let path = format!("{}?resourceVersion={}&resourceVersionMatch=Exact", resource.path, resource.after);
        for form in forms(&scene, resource, false).iter().filter(|form| !form.accept.contains(';')) {
            let gzip = |client: &Client| {
                let request = client.get(format!("{path}&{}", form.options)).header("accept", &form.accept);
                request.header("accept-encoding", "gzip").send()
            };
            assert_eq!(gzip(&direct).await?.header("content-encoding"), Some("gzip"), "{path} {form:?}");
            let (expected, count) = scene.own_part_of_list(list(&direct, &path, form).await?.1)?;
            assert_eq!(count, 2);
            for client in &meshed {
                let reply = gzip(client).await?.success()?;
                assert_eq!(reply.header("content-encoding"), None);
                assert!(decode::list(&form.accept, &reply.body)? == expected, "{path} {form:?}");
            }
        }
    }
    Ok(())
}

/// How a watch travels.
#[derive(Clone, Copy, Debug)]
enum Transport {
    Http(Protocol),
    WebSocket,
}

/// A watch's events, up to the shard's one deletion or the bookmark that ends a streaming list.
async fn watch(
    scene: &ShardedListFixture,
    client: Client,
    transport: Transport,
    path: &str,
    form: &ListForm,
) -> Result<Vec<Value>> {
    let request =
        |client: &Client| client.get(format!("{path}&{}", form.options)).header("accept", &form.accept);
    let mut events = Vec::new();
    let mut is_last = |message: &[u8]| -> Result<bool> {
        let mut event = decode::event(&form.accept, message)?;
        ensure!(event["type"] != "ERROR", "{path} {form:?}: {event}");
        forget_ages(&mut event["object"]);
        let is_last =
            event["type"] == "BOOKMARK" || (event["type"] == "DELETED" && scene.owns(&event["object"]));
        if event["type"] == "BOOKMARK" {
            // Its version moves with other tests' writes, so only its mark is compared.
            event["object"] = event["object"].to_string().contains("k8s.io/initial-events-end").into();
        }
        events.push(event);
        Ok(is_last)
    };
    if let Transport::Http(protocol) = transport {
        let (mut stream, mut unread) = (request(&client.protocol(protocol)).stream().await?, Vec::new());
        ensure!(stream.status == 200, "{form:?}: {:?}", stream.finish().await?);
        loop {
            match decode::split_event(&form.accept, &mut unread) {
                Some(message) if is_last(&message)? => break,
                Some(_) => {}
                None => unread.extend(stream.chunk().await?.context("the watch ended")?),
            }
        }
    } else {
        let request =
            request(&client).header("origin", "https://localhost").header("sec-websocket-version", "13");
        let request = request.header("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==");
        let (_, io) =
            request.header("sec-websocket-extensions", "permessage-deflate").upgrade("websocket").await?;
        let mut socket = WebSocketStream::from_raw_socket(io, Role::Client, None).await;
        while !is_last(&within(path, socket.next()).await?.context("the watch ended")??.into_data())? {}
    }
    Ok(events)
}

/// Watches in every form and over every transport. `types` are those of the events to expect.
async fn check_watches(path: impl Fn(&Resource) -> String, types: &[&str]) -> Result<()> {
    let scene = ShardedListFixture::new(0).await?;
    let transports =
        [Transport::Http(Protocol::Http1), Transport::Http(Protocol::Http2), Transport::WebSocket];
    for resource in &scene.resources {
        let path = path(resource);
        for form in forms(&scene, resource, true) {
            let direct =
                watch(&scene, scene.pod.direct_client()?, Transport::WebSocket, &path, &form).await?;
            let expected = scene.own_part_of_watch(direct)?;
            assert_eq!(
                Vec::from_iter(expected.iter().map(|it| it["type"].clone())),
                types,
                "{path} {form:?}"
            );
            for transport in transports {
                let events = watch(&scene, scene.pod.client()?, transport, &path, &form).await?;
                assert_eq!(events, expected, "{path} {form:?} {transport:?}");
            }
        }
    }
    Ok(())
}

const HISTORY: [&str; 5] = ["ADDED", "ADDED", "ADDED", "MODIFIED", "DELETED"];

#[tokio::test]
async fn watches() -> Result<()> {
    check_watches(|it| format!("{}?watch=true&resourceVersion={}", it.path, it.before), &HISTORY).await
}

#[tokio::test]
async fn watches_by_the_legacy_path() -> Result<()> {
    check_watches(
        |it| format!("{}?resourceVersion={}", it.path.replace("/v1/", "/v1/watch/"), it.before),
        &HISTORY,
    )
    .await
}

#[tokio::test]
async fn streaming_lists() -> Result<()> {
    let options =
        "watch=true&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan";
    check_watches(|it| format!("{}?{options}", it.path), &["ADDED", "ADDED", "BOOKMARK"]).await
}
