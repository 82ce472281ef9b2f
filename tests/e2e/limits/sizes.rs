//! Each stated limit, at the last size that passes and the first that does not.

use std::os::unix::process::ExitStatusExt;

use anyhow::Context;
use bytes::Bytes;
use ctrlmesh_tests::manifest::{PROTOBUF, config_map, protobuf_envelope, protobuf_field, shard};
use ctrlmesh_tests::{Cluster, MockServer, Pod, Protocol, Result, json};
use http_body_util::Full;
use nix::sys::signal::Signal;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::capped;

const MIB: usize = 1 << 20;
const JSON: &str = "application/json";
/// Enough for all but the largest objects and policies.
const SMALL_CAP: usize = 32;
const LARGE_CAP: usize = 224;

#[tokio::test]
async fn headers_may_be_1_mib() -> Result<()> {
    let pod = capped(&Cluster::shared().await?, SMALL_CAP).start().await?;
    let maps = format!("/api/v1/namespaces/{}/configmaps?watch=1", pod.namespace());
    let mut bystander = pod.client()?.get(maps).stream().await?;
    // The apiserver allows 4 KiB more than it says, and so does the agent.
    for (size, status) in [(MIB + 4096, "200"), (MIB + 4097, "431")] {
        let head = |padding: &str| format!("GET /version HTTP/1.1\r\nHost: a\r\nX: {padding}\r\n\r\n");
        let mut socket = BufReader::new(pod.client()?.protocol(Protocol::Http1).tls().await?);
        socket.write_all(head(&"x".repeat(size - head("").len())).as_bytes()).await?;
        socket.flush().await?;
        let mut line = String::new();
        socket.read_line(&mut line).await?;
        assert_eq!(line.split(' ').nth(1), Some(status), "{size} bytes");
    }
    for (padding, status) in [(MIB - 512, 200), (MIB + 4096, 431)] {
        let request = pod.client()?.token(None).get("/version").header("x", "x".repeat(padding));
        assert_eq!(request.send().await?.status, status, "{padding} bytes in HTTP/2");
    }
    // HTTP/2 counts 32 bytes more for each line, so the apiserver takes these only in HTTP/1.1.
    let request = pod.client()?.protocol(Protocol::Http1).get("/version");
    (0..16_000).fold(request, |request, _| request.header("x", "x".repeat(50))).send().await?.success()?;

    let created = pod.client()?.create(config_map(pod.namespace(), "after")).await?;
    assert_eq!(bystander.event().await?.context("another request's watch ended")?["object"], created);
    Ok(())
}

#[tokio::test]
async fn a_body_that_is_read_may_be_3_mib_and_any_other_streams() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let mock = MockServer::start(cluster.server_tls()?, |request| async {
        let (mut body, mut length) = (request.into_body(), 0);
        while let Some(frame) = http_body_util::BodyExt::frame(&mut body).await {
            length += frame?.data_ref().map_or(0, Bytes::len);
        }
        Ok(http::Response::new(Full::<Bytes>::from(length.to_string())))
    });
    let mock = mock.await?;
    // Any ConfigMap that is created could be the lock, so its name must be read.
    let mut policy = shard("a", &["own"]);
    policy["spec"]["controller"] = json!({"leaderElectionName": "lock"});
    let pod =
        capped(&cluster, SMALL_CAP).apiserver(mock.address()).policy(policy.to_string()).start().await?;

    for protocol in Protocol::BOTH {
        let post = async |resource: &str, size: usize| {
            let mut body = br#"{"metadata": {"name": "other"}}"#.to_vec();
            body.resize(size, b' ');
            let path = format!("/api/v1/namespaces/own/{resource}");
            pod.client()?.protocol(protocol).post(path).body(JSON, body).send().await
        };
        assert_eq!(post("configmaps", 3 * MIB).await?.text(), (3 * MIB).to_string());
        assert_eq!(post("configmaps", 3 * MIB + 1).await?.status, 413);
        assert_eq!(post("secrets", (SMALL_CAP + 1) * MIB).await?.text(), ((SMALL_CAP + 1) * MIB).to_string());
    }
    Ok(())
}

/// A list, or a watch of one event, with the object that its path, `/api/v1/pods?FORM&SIZE[&watch=1]`, describes.
/// The size is that of the item or event in bytes, or for `nested` the object's depth.
fn reply(path: &str) -> Result<(&'static str, Vec<u8>)> {
    let query: Vec<_> = path.split(['?', '&']).skip(1).collect();
    let (form, size, is_watch) = (query[0], query[1].parse::<usize>()?, query.contains(&"watch=1"));
    if form == "protobuf" {
        let metadata = protobuf_field(1, &[protobuf_field(1, b"a"), protobuf_field(3, b"own")].concat());
        let spec = protobuf_field(2, &vec![0; size - metadata.len() - 5]);
        let item = protobuf_field(2, &[metadata, spec].concat());
        return Ok((PROTOBUF, [protobuf_envelope("v1", "PodList", item.len()), item].concat()));
    }
    let unit = |spec: &str| {
        let object = format!(r#"{{"metadata":{{"name":"a","namespace":"own"}},"spec":{spec}}}"#);
        if is_watch { format!(r#"{{"type":"ADDED","object":{object}}}"#) } else { object }
    };
    let unit = match form {
        "nested" => unit(&("[".repeat(size - 1) + &"]".repeat(size - 1))),
        _ => unit(&format!("\"{}\"", "x".repeat(size - unit("\"\"").len()))),
    };
    Ok((
        JSON,
        if is_watch { unit + "\n" } else { format!(r#"{{"kind":"PodList","items":[{unit}]}}"#) }.into(),
    ))
}

async fn fed_by_path(cap: usize) -> Result<(Pod, MockServer)> {
    let cluster = Cluster::shared().await?;
    let mock = MockServer::start(cluster.server_tls()?, |request| async move {
        let (content_type, body) = reply(&request.uri().to_string())?;
        Ok(http::Response::builder().header("content-type", content_type).body(Full::<Bytes>::from(body))?)
    });
    let mock = mock.await?;
    // With two namespaces, nothing can be left to a selector.
    let policy = shard("a", &["own", "also"]).to_string();
    Ok((capped(&cluster, cap).apiserver(mock.address()).policy(policy).start().await?, mock))
}

/// Whether the reply comes whole. Any other must fail visibly.
async fn passes(pod: &Pod, query: &str) -> Result<bool> {
    let path = format!("/api/v1/pods?{query}");
    let (accept, expected) = reply(&path)?;
    let Ok(answer) = pod.client()?.get(&path).header("accept", accept).send().await else { return Ok(false) };
    assert!(answer.status == 502 || answer.body == expected, "{query} is altered");
    Ok(answer.status == 200)
}

#[tokio::test]
async fn a_filtered_object_may_be_32_mib_and_10_000_deep() -> Result<()> {
    let (pod, _mock) = fed_by_path(LARGE_CAP).await?;
    let (large, deep) = ((32 * MIB, "larger than 32 MiB"), (10_000, "more than 10000 deep"));
    for (form, watch, (limit, reason)) in [
        ("json", "", large),
        ("json", "&watch=1", large),
        ("protobuf", "", large),
        ("nested", "", deep),
        ("nested", "&watch=1", deep),
    ] {
        let told = || pod.agent().log().matches(reason).count();
        let earlier = told();
        assert!(!passes(&pod, &format!("{form}&{}{watch}", limit + 1)).await?, "{form}{watch}");
        assert_eq!(told(), earlier + 1, "{form}{watch}");
        assert!(passes(&pod, &format!("{form}&{limit}{watch}")).await?, "{form}{watch}");
    }
    Ok(())
}

#[tokio::test]
async fn the_cap_binds() -> Result<()> {
    let (pod, _mock) = fed_by_path(SMALL_CAP).await?;
    assert!(passes(&pod, &format!("json&{MIB}")).await?);
    assert!(!passes(&pod, &format!("json&{}", 32 * MIB)).await?);
    assert_eq!(pod.agent().wait().await?.signal(), Some(Signal::SIGABRT as i32));
    assert!(pod.agent().log().contains("memory allocation of"));
    Ok(())
}

#[tokio::test]
async fn a_policy_file_may_be_4_mib_with_its_aliases_expanded() -> Result<()> {
    let pod = capped(&Cluster::shared().await?, LARGE_CAP).start().await?;
    let rejection = async |policy: String| {
        let record = pod.set_bad_policy(policy).await?;
        record["error"].as_str().map(str::to_owned).context("no error")
    };
    let text = |size: usize| format!("kind: A\na: {}\n", "x".repeat(size - "kind: A\na: \n".len()));
    pod.set_policy(text(4 * MIB)).await?;
    assert!(rejection(text(4 * MIB + 1)).await?.contains("over 4 MiB"));

    let copies = |of: &str, count| format!("kind: A\na: &a {of}\nb: [{}]\n", vec!["*a"; count].join(","));
    let sixty_fourth = "x".repeat(4 * MIB / 64 - 1);
    pod.set_policy(copies(&sixty_fourth, 63)).await?;
    assert!(rejection(copies(&sixty_fourth, 64)).await?.contains("aliases expanded"));
    pod.client()?.read("/version").await.map(drop)
}
