//! One round of all that could leave something behind in an agent. Each round's names are new.

use anyhow::{Context, ensure};
use ctrlmesh_policy::activity::{self, AgentActivity};
use ctrlmesh_tests::flood::StallPoint;
use ctrlmesh_tests::manifest::{PROTOBUF, config_map, file, resource, shard};
use ctrlmesh_tests::operator::{ClientEventKind, ClientLibrary, OperatorProcess};
use ctrlmesh_tests::{Backend, Client, Cluster, EchoKubelet, Pod, Protocol, Result, Value, json, within};
use futures_util::future::try_join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const ALL_MAPS: &str = "/api/v1/configmaps?labelSelector=!ballast";

/// Where a pod's policy comes from.
#[derive(Clone, Copy, Debug)]
pub enum PolicySource {
    File,
    Cluster,
}

pub struct Churn {
    /// A stock informer and leader election, all the way through.
    operator: OperatorProcess,
    pub pod: Pod,
    source: PolicySource,
    admin: Client,
    /// One connection, all the way through.
    lasting: Client,
    /// The shard's namespaces: for writes, for ballast, and the exec's.
    own: [String; 3],
    exec: String,
}

impl Churn {
    pub async fn start(cluster: &Cluster, kubelet: &EchoKubelet, source: PolicySource) -> Result<Self> {
        let (admin, home) = (cluster.admin(), cluster.namespace("operators").await?);
        let echo = kubelet.namespace().to_owned();
        let own = [cluster.namespace("own").await?, cluster.namespace("own").await?, echo];
        // More than a protobuf list may hold in memory.
        for name in ["a", "b", "c"] {
            let mut map = config_map(&own[1], name);
            (map["metadata"]["labels"], map["data"]) =
                (json!({"ballast": ""}), json!({"x": "x".repeat(750_000)}));
            admin.create(map).await?;
        }
        let mut pod = cluster.pod(Backend::Iptables).namespace(&home).agent_flag("--access-log");
        match source {
            PolicySource::File => pod = pod.policy(file(&policy(&own, 0))),
            PolicySource::Cluster => {
                apply(&admin, &home, policy(&own, 0)).await?;
                pod = pod.managed("StatefulSet", "operator");
            }
        }
        let pod = pod.start().await?;
        let arguments =
            ["--selector=!ballast".to_owned(), format!("--lock={home}/lock"), "--lease-duration=60s".into()];
        let operator = OperatorProcess::start(ClientLibrary::ClientGo.command(&pod).args(arguments))?;
        operator.wait_for(ClientEventKind::Leading).await?;
        let exec = format!("{}/exec?command=sh&stdin=1&stdout=1", kubelet.pod_path());
        Ok(Self { operator, lasting: pod.bulk_client()?.connect().await?, pod, source, admin, own, exec })
    }

    pub async fn round(&self, round: usize) -> Result<()> {
        let client = self.pod.bulk_client()?.protocol(Protocol::BOTH[round % 2]);
        self.watch_writes(&client, round).await?;
        self.list(&client, round).await?;
        self.be_refused(round).await?;
        self.tunnel(&client).await?;
        drop(StallPoint::ALL[round % StallPoint::ALL.len()].connect(&client).await?);
        match round % 10 {
            0 | 5 => self.edit_policy(round).await?,
            1 => drop(self.pod.rotate_token().await?),
            2 => drop(StallPoint::InHeaders(Protocol::BOTH[round / 10 % 2], 200_000).connect(&client).await?),
            3 if matches!(self.source, PolicySource::File) => {
                self.pod.write_policy(format!("{{[ {round}"))?
            }
            4 => drop(self.pod.admin("/metrics").await?.success()?),
            _ => {}
        }
        ensure!(
            self.operator.new_events()?.iter().all(|event| event.kind != ClientEventKind::Lost),
            "the lock was lost"
        );
        Ok(())
    }

    /// How many requests the agent has answered.
    pub async fn requests(&self) -> Result<u64> {
        let activity: AgentActivity = serde_json::from_slice(&self.pod.admin(activity::PATH).await?.body)?;
        Ok(activity.requests.iter().map(|requests| requests.count).sum())
    }

    /// Watches that see an object come and go, and are then abandoned.
    async fn watch_writes(&self, client: &Client, round: usize) -> Result<()> {
        let (name, path) = (format!("map-{round}"), format!("{ALL_MAPS}&watch=1&resourceVersion=0"));
        let clients = [client, &self.lasting, &self.lasting, &self.lasting];
        let mut watches = try_join_all(clients.map(|client| client.get(&path).stream())).await?;
        let map = self.lasting.create(config_map(&self.own[0], &name)).await?;
        self.lasting.apply(config_map(&self.own[0], &name)).await?;
        self.lasting.remove(&map).await?;
        for watch in &mut watches {
            while watch.event().await?.context("a watch ended")?["type"] != "DELETED" {}
        }
        Ok(())
    }

    async fn list(&self, client: &Client, round: usize) -> Result<()> {
        for accept in ["application/json", PROTOBUF, "application/yaml"] {
            self.lasting.get(ALL_MAPS).header("accept", accept).send().await?.success()?;
        }
        // Through the disk: once read, and once abandoned.
        let large = || client.get("/api/v1/configmaps").header("accept", PROTOBUF);
        match round % 20 {
            7 => ensure!(large().send().await?.success()?.body.len() > 2 << 20, "the list is too small"),
            18 => drop(large().stream().await?),
            _ => {}
        }
        Ok(())
    }

    /// Each has a bucket of its own, or a resource that nobody has heard of. Most go no further than the fence.
    async fn be_refused(&self, round: usize) -> Result<()> {
        for number in 0..30 {
            let path = format!("/api/v1/namespaces/foreign-{round}/secrets/{number}");
            ensure!(self.lasting.delete(path).send().await?.status == 403, "the fence is down");
        }
        for (path, status) in [
            (format!("/apis/junk-{round}.example.com/v1/things-{round}"), 404),
            (format!("/api/v1/namespaces/default/services/limited-{round}"), 429),
            (format!("/api/v1/namespaces/default/pods/faulty-{round}"), 500),
        ] {
            let reply = self.lasting.get(path).send().await?;
            ensure!(reply.status == status, "{reply:?}");
        }
        Ok(())
    }

    async fn tunnel(&self, client: &Client) -> Result<()> {
        let (_, mut exec) = client.post(&self.exec).upgrade("SPDY/3.1").await?;
        exec.write_u8(7).await?;
        exec.flush().await?;
        ensure!(within("the echo", exec.read_u8()).await?? == 7, "the echo differs");

        let watch = client.get(format!("{ALL_MAPS}&watch=1")).header("origin", "https://localhost");
        let watch = watch.header("sec-websocket-version", "13");
        watch.header("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==").upgrade("websocket").await.map(drop)
    }

    async fn edit_policy(&self, round: usize) -> Result<()> {
        match self.source {
            PolicySource::File => self.pod.write_policy(file(&policy(&self.own, round))),
            PolicySource::Cluster => apply(&self.admin, self.pod.namespace(), policy(&self.own, round)).await,
        }
    }
}

/// Its shard and its table of objects last. Its other rule and its fault are new in each `edition`.
fn policy(own: &[String; 3], edition: usize) -> [Value; 3] {
    let mut shard = shard("shard", &own.each_ref().map(String::as_str));
    (shard["spec"]["fenceWrites"], shard["spec"]["controller"]) =
        (true.into(), json!({"leaderElectionName": "lock"}));
    let each = json!({
        "name": "each", "perObject": true, "triggerPolicy": "LimiterOnly",
        "bucket": {"burst": 5, "limit": 1, "interval": "1h"}, "resourceRules": [{"verbs": ["delete"]}],
    });
    let on = |resource: &str| json!([{"resources": [resource], "verbs": ["get"]}]);
    let shut = json!({"name": format!("shut-{edition}"), "triggerPolicy": "ForceOpened", "resourceRules": on("services")});
    let fault = json!({
        "name": format!("fault-{edition}"), "delay": {"fixedDelay": "1ms"}, "abort": {"httpStatus": 500},
        "match": {"resources": on("pods")},
    });
    [
        shard,
        resource("CircuitBreaker", "breaker", json!({"rateLimitings": [each, shut]})),
        resource("FaultInjection", "faults", json!({"httpFault": [fault]})),
    ]
}

async fn apply(admin: &Client, namespace: &str, documents: [Value; 3]) -> Result<()> {
    for mut document in documents {
        document["metadata"]["namespace"] = namespace.into();
        admin.apply(document).await?;
    }
    Ok(())
}
