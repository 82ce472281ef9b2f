//! Under `handover: Live` a running operator relists, and writes to what it has gained only once it has.

use ctrlmesh_tests::manifest::{PROTOBUF, config_map, limit};
use ctrlmesh_tests::operator::{ClientEventKind, ClientLibrary, OperatorProcess};
use ctrlmesh_tests::{StreamingReply, until, within};
use ctrlmesh_wire::request::escape;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::*;

const MAPS: &str = "/api/v1/configmaps";
const STREAMING: &str = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";

/// A pod whose shard is to keep one namespace, lose one and gain one. Each has the ConfigMap `a`.
struct LiveHandoverFixture {
    site: ManagedNamespace,
    pod: Pod,
    client: Client,
    kept: String,
    lost: String,
    gained: String,
}

impl LiveHandoverFixture {
    async fn prepare(is_filtered: bool) -> Result<Self> {
        let site = ManagedNamespace::new().await?;
        let [kept, lost, gained] =
            ["kept", "lost", "gained"].map(|name| format!("{}-{name}", site.namespace));
        for namespace in [&kept, &lost, &gained] {
            site.cluster.ensure_namespace(namespace).await?;
            site.admin.create(config_map(namespace, "a")).await?;
        }
        let limits =
            if is_filtered { limit(&["configmaps"], &[&kept, &lost]) } else { limit(&["secrets"], &[&kept]) };
        site.apply("ShardingConfig", "east", spec(limits)).await?;
        let pod = site.replica(0).start().await?;
        Ok(Self { client: pod.client()?, site, pod, kept, lost, gained })
    }

    async fn begin(&self) -> Result<()> {
        self.site
            .apply("ShardingConfig", "east", spec(limit(&["configmaps"], &[&self.kept, &self.gained])))
            .await?;
        self.pod.agent().logged("the shard changes: informers must relist").await.map(drop)
    }

    async fn list(&self, query: &str) -> Result<Value> {
        self.client.read(format!("{MAPS}?{query}")).await
    }

    async fn watch(&self, query: &str, accept: &str) -> Result<StreamingReply> {
        self.client.get(format!("{MAPS}?watch=1&{query}")).header("accept", accept).stream().await
    }

    async fn socket(&self, query: &str) -> Result<impl AsyncRead + Unpin + use<>> {
        let request =
            self.client.get(format!("{MAPS}?watch=1&{query}")).header("origin", "https://localhost");
        let request = request
            .header("sec-websocket-version", "13")
            .header("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==");
        Ok(request.upgrade("websocket").await?.1)
    }

    /// Why a write to `namespace` is refused, if it is.
    async fn refusal(&self, namespace: &str) -> Result<Option<String>> {
        let request = self.client.post(format!("/api/v1/namespaces/{namespace}/configmaps"));
        let reply = request.json(&json!({"metadata": {"generateName": "made-"}})).send().await?;
        Ok((!reply.status.is_success()).then(|| format!("{}: {}", reply.status, reply.text())))
    }

    async fn is_held_back(&self) -> Result<()> {
        // The manager's word on it takes longer than writes would take to open.
        let awaits = |root: &Value| root["status"]["waitingFor"][0]["step"] == "Relist";
        self.site.until(&self.site.path("ShardingConfig", "east"), awaits).await?;
        until("it writes to what it has kept", || async { Ok(self.refusal(&self.kept).await?.is_none()) })
            .await?;
        let refusal = self.refusal(&self.gained).await?.context("it may write to what it has gained")?;
        ensure!(refusal.starts_with("403") && refusal.contains("still to relist: configmaps"), "{refusal}");
        Ok(())
    }

    async fn until_it_may_write(&self) -> Result<()> {
        eventually("it writes to what it has gained", || async {
            self.refusal(&self.gained).await?.map_or(Ok(()), |refusal| Err(anyhow::anyhow!(refusal)))
        })
        .await?;
        ensure!(self.refusal(&self.lost).await?.is_some(), "it may write to what it has lost");
        Ok(())
    }
}

fn spec(limit: Value) -> Value {
    json!({"handover": "Live", "selector": {"matchLabels": {"app": "operator"}}, "limits": [limit]})
}

fn from(list: &Value) -> String {
    format!("resourceVersion={}", list["metadata"]["resourceVersion"].as_str().unwrap_or_default())
}

/// Reads a watch to its end. The reason is plain text in every encoding.
async fn expires(watch: StreamingReply) -> Result<Vec<u8>> {
    let reply = watch.finish().await?.success()?;
    ensure!(reply.text().contains("Expired"), "{}", reply.text());
    Ok(reply.body.to_vec())
}

async fn socket_expires(mut socket: impl AsyncRead + Unpin) -> Result<()> {
    let mut frames = Vec::new();
    within("the end", socket.read_to_end(&mut frames)).await??;
    ensure!(String::from_utf8_lossy(&frames).contains(r#""code":410"#));
    Ok(())
}

#[tokio::test]
async fn watches_and_older_reads_expire_in_json_protobuf_and_in_cbor() -> Result<()> {
    const FORMS: [(&str, &[u8]); 3] = [
        ("application/json", br#"{"type":"ERROR""#),
        (PROTOBUF, b"\0\0"),
        ("application/cbor", b"\xd9\xd9\xf7"),
    ];
    let it = LiveHandoverFixture::prepare(true).await?;
    let (old, page) = (from(&it.list("").await?), it.list("limit=1").await?);
    let mut watches = Vec::new();
    for (accept, _) in FORMS {
        watches.push(it.watch(&old, accept).await?);
    }
    let socket = it.socket(&old).await?;
    let unaffected = format!("/api/v1/namespaces/{}/configmaps?watch=1&{old}", it.kept);
    let mut unaffected = it.client.get(unaffected).stream().await?;

    it.begin().await?;
    socket_expires(socket).await?;
    it.is_held_back().await?;
    assert_eq!(unaffected.event().await?.context("it ended")?["type"], "ADDED");
    let list = it.client.get(format!("{MAPS}?{old}")).send().await?.success()?;
    assert!(list.text().contains(&it.gained) && !list.text().contains(&it.lost));
    let asked = it.site.cluster.audit_event(&list.headers).await?["requestURI"].to_string();
    assert!(!asked.contains("resourceVersion"), "{asked}");

    for (watch, (accept, start)) in watches.into_iter().zip(FORMS) {
        expires(watch).await?;
        // Nothing comes before the 410, though there have been writes since.
        assert!(expires(it.watch(&old, accept).await?).await?.starts_with(start), "{accept}");
    }
    socket_expires(it.socket(&old).await?).await?;
    let token = escape(page["metadata"]["continue"].as_str().context("no token")?);
    for query in [format!("limit=1&continue={token}"), format!("{old}&resourceVersionMatch=Exact")] {
        assert_eq!(it.client.get(format!("{MAPS}?{query}")).send().await?.status, 410, "{query}");
    }

    let mut watches = Vec::new();
    for (accept, _) in FORMS {
        watches.push(it.watch(&from(&it.list("").await?), accept).await?);
    }
    it.is_held_back().await?;
    let _socket = it.socket(&from(&it.list("").await?)).await?;
    it.until_it_may_write().await?;
    assert_eq!(watches[0].event().await?.context("it ended")?["type"], "ADDED");
    Ok(())
}

#[tokio::test]
async fn a_restarted_agent_still_waits_for_a_streaming_list() -> Result<()> {
    let it = LiveHandoverFixture::prepare(true).await?;
    let old = from(&it.list("").await?);
    let watch = it.watch(&old, "application/json").await?;
    it.begin().await?;
    expires(watch).await?;

    it.pod.agent().restart().await?;
    it.is_held_back().await?;
    expires(it.watch(&old, "application/json").await?).await?;
    let mut relist = it.watch(&format!("{STREAMING}&{old}"), "application/json").await?;
    let bookmark = loop {
        match relist.event().await?.context("it ended")? {
            event if event["type"] == "BOOKMARK" => break event,
            event => assert_ne!(event["object"]["metadata"]["namespace"], it.lost),
        }
    };
    it.until_it_may_write().await?;

    it.pod.agent().restart().await?;
    expires(it.watch(&old, "application/json").await?).await?;
    let mut resumed = it.watch(&from(&bookmark["object"]), "application/json").await?;
    assert_eq!(resumed.event().await?.context("it ended")?["type"], "ADDED");
    Ok(())
}

#[tokio::test]
async fn stock_informers_follow_with_a_list_or_a_streaming_list() -> Result<()> {
    const LIBRARIES: [ClientLibrary; 4] = [
        ClientLibrary::ClientGo,
        ClientLibrary::ClientGoStreaming,
        ClientLibrary::KubeRs,
        ClientLibrary::KubeRsStreaming,
    ];
    let it = LiveHandoverFixture::prepare(true).await?;
    let mut operators = Vec::new();
    for library in LIBRARIES {
        let operator = OperatorProcess::start(&mut library.command(&it.pod))?;
        operator.wait_for(ClientEventKind::Synced).await?;
        operators.push(operator);
    }

    it.begin().await?;
    it.until_it_may_write().await?;
    for operator in &operators {
        operator.wait_for_object(ClientEventKind::Add, &format!("{}/a", it.gained)).await?;
    }
    // A kube-rs watcher does not say what a relist has dropped.
    for operator in &operators[..2] {
        operator.wait_for_object(ClientEventKind::Delete, &format!("{}/a", it.lost)).await?;
        assert_eq!(operator.count(ClientEventKind::Delete), 1);
    }
    Ok(())
}

/// From 1.37 the apiserver would compress this relist, and nothing but the handover makes the agent read it.
#[tokio::test]
async fn an_unfiltered_streaming_list_that_may_be_compressed_ends_the_relist() -> Result<()> {
    let it = LiveHandoverFixture::prepare(true).await?;
    let watch = it.watch(&from(&it.list("").await?), "application/json").await?;
    it.site.apply("ShardingConfig", "east", spec(limit(&["secrets"], &[&it.kept, &it.gained]))).await?;
    expires(watch).await?;
    it.is_held_back().await?;

    let relist = it.client.get(format!("{MAPS}?watch=1&{STREAMING}")).header("accept-encoding", "gzip");
    let mut relist = relist.stream().await?;
    while relist.event().await?.context("it ended")?["type"] != "BOOKMARK" {}
    it.until_it_may_write().await
}

/// The agent does not read such a watch, and so cannot know where an event ends.
#[tokio::test]
async fn a_watch_that_was_not_filtered_ends_and_expires_when_it_resumes() -> Result<()> {
    let it = LiveHandoverFixture::prepare(false).await?;
    let old = from(&it.list("").await?);
    let mut watch = it.watch(&old, "application/json").await?;
    it.site.admin.create(config_map(&it.lost, "b")).await?;
    watch.event().await?;

    it.begin().await?;
    watch.finish().await?;
    expires(it.watch(&old, "application/json").await?).await.map(drop)
}
