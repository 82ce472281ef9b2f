//! An operator in two shards of one namespace each, and what every client library must see of it.

use ctrlmesh_tests::operator::{ClientEventKind, ClientLibrary, OperatorProcess};
use ctrlmesh_tests::{Backend, Cluster, Pod, Result, Value, json};

const LOCK: &str = "operator-lock";

pub struct Shards {
    pub cluster: Cluster,
    backend: Backend,
    /// The namespace of the pods and their lock.
    home: String,
    /// Each shard is named after its namespace.
    pub east: String,
    pub west: String,
}

impl Shards {
    pub async fn create(backend: Backend) -> Result<Self> {
        let cluster = Cluster::shared().await?;
        let home = cluster.namespace("operators").await?;
        let (east, west) = (cluster.namespace("east").await?, cluster.namespace("west").await?);
        Ok(Self { cluster, backend, home, east, west })
    }

    /// Starts a pod whose shard holds the ConfigMaps of the namespace `shard`.
    pub async fn pod(&self, shard: &str) -> Result<Pod> {
        let policy = json!({
            "apiVersion": "ctrlmesh.kusionstack.io/v1alpha1",
            "kind": "ShardingConfig",
            "metadata": {"name": shard, "namespace": self.home},
            "spec": {
                "selector": {"matchLabels": {"app": "operator"}},
                "controller": {"leaderElectionName": LOCK},
                "limits": [ctrlmesh_tests::manifest::limit(&["configmaps"], &[shard])],
            },
        });
        self.cluster.pod(self.backend).namespace(&self.home).policy(policy.to_string()).start().await
    }

    /// Creates, changes and deletes the ConfigMap `new`.
    pub async fn churn(&self, namespace: &str) -> Result<()> {
        let admin = self.cluster.admin();
        let new = admin.create(config_map(namespace, "new")).await?;
        admin
            .merge(format!("/api/v1/namespaces/{namespace}/configmaps/new"), json!({"data": {"a": "b"}}))
            .await?;
        admin.remove(&new).await
    }
}

pub fn config_map(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}})
}

/// Checks that the library reports every change in its shard and no other. Returns it for further questions.
pub async fn informer_sees_only_its_shard(
    backend: Backend,
    library: ClientLibrary,
) -> Result<OperatorProcess> {
    let shards = Shards::create(backend).await?;
    let (admin, foreign, own) = (shards.cluster.admin(), &shards.east, &shards.west);
    // These sort before our own, so the first page of a client that pages has nothing of the shard on it.
    for number in 0..10 {
        admin.create(config_map(foreign, &format!("old-{number}"))).await?;
    }
    admin.create(config_map(own, "old")).await?;
    let pod = shards.pod(own).await?;

    let operator = OperatorProcess::start(&mut library.command(&pod))?;
    operator.wait_for(ClientEventKind::Synced).await?;
    // A watch keeps order, so a leak of the foreign changes would come before our own.
    shards.churn(foreign).await?;
    shards.churn(own).await?;
    let (old, new) = (format!("{own}/old"), format!("{own}/new"));
    operator.wait_for_object(ClientEventKind::Delete, &new).await?;

    let events = operator.events();
    let seen = events.iter().map(|event| (event.kind, event.object.as_str()));
    let seen = seen.filter(|(kind, _)| {
        matches!(
            kind,
            ClientEventKind::Add
                | ClientEventKind::Update
                | ClientEventKind::Delete
                | ClientEventKind::Synced
        )
    });
    assert_eq!(
        seen.collect::<Vec<_>>(),
        [
            (ClientEventKind::Add, &*old),
            (ClientEventKind::Synced, ""),
            (ClientEventKind::Add, &new),
            (ClientEventKind::Update, &new),
            (ClientEventKind::Delete, &new)
        ]
    );
    Ok(operator)
}

/// Three pods after an election: the leader of each shard, and a follower in the east.
pub struct Election {
    pub shards: Shards,
    pub pods: [Pod; 3],
    pub operators: [OperatorProcess; 3],
}

impl Election {
    /// Checks that two shards each win "the same" lock, and that a second pod of one shard does not.
    pub async fn hold(backend: Backend, library: ClientLibrary, flags: &[&str]) -> Result<Self> {
        let shards = Shards::create(backend).await?;
        let (east, west) = (&shards.east, &shards.west);
        let pods = [shards.pod(east).await?, shards.pod(west).await?, shards.pod(east).await?];
        let lock = format!("--lock={}/{LOCK}", shards.home);
        let stand = |pod| OperatorProcess::start(library.command(pod).arg(&lock).args(flags));

        let (east_leader, west_leader) = (stand(&pods[0])?, stand(&pods[1])?);
        east_leader.wait_for(ClientEventKind::Leading).await?;
        west_leader.wait_for(ClientEventKind::Leading).await?;
        let follower = stand(&pods[2])?;
        follower.wait_for_object(ClientEventKind::Leader, pods[0].name()).await?;

        assert_eq!(follower.count(ClientEventKind::Leading), 0);
        let election = Self { shards, pods, operators: [east_leader, west_leader, follower] };
        election.assert_holders(0, 1).await?;
        Ok(election)
    }

    /// Checks that the apiserver has one Lease a shard, held by the pods with these indexes.
    pub async fn assert_holders(&self, east_pod: usize, west_pod: usize) -> Result<()> {
        let Shards { cluster, home, east, west, .. } = &self.shards;
        let leases =
            cluster.admin().read(format!("/apis/coordination.k8s.io/v1/namespaces/{home}/leases")).await?;
        let holder = |lease: &Value| json!([lease["metadata"]["name"], lease["spec"]["holderIdentity"]]);
        let holders: Vec<_> = leases["items"].as_array().into_iter().flatten().map(holder).collect();
        let held = |shard, pod: usize| json!([format!("{LOCK}---{shard}"), self.pods[pod].name()]);
        assert_eq!(holders, [held(east, east_pod), held(west, west_pod)]);
        assert!(self.operators.iter().all(|operator| operator.count(ClientEventKind::Lost) == 0));
        Ok(())
    }
}
