//! Other clusters, by kubeconfig and through a gateway. `cargo xtask e2e multi-cluster` has a real operator drive them.

use anyhow::{Context, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ctrlmesh_api::resource::keys;
use ctrlmesh_tests::manifest::{config_map, file, limit, resource, shard};
use ctrlmesh_tests::{
    AgentMode, Backend, CertificateAndKey, Client, Cluster, GATEWAY, MockServer, Pod, PodBuilder, Result,
    SECRETS, Value, eventually, in_each_setup, json, sandbox,
};
use tokio::sync::OnceCell;

in_each_setup!(each_cluster_is_sharded_limited_and_sees_its_own_credentials);

const NAME: &str = "api.member.test";

/// A member, and the cluster that the pods run in, whose gateway leads to the member too.
struct HomeAndMember {
    home: Cluster,
    member: Cluster,
    _gateway: MockServer,
}

async fn fleet() -> Result<&'static HomeAndMember> {
    static FLEET: OnceCell<HomeAndMember> = OnceCell::const_new();
    // On a runtime of its own, since the gateway must outlast the test that happens to start it.
    let start = || async {
        let runtime = Box::leak(Box::new(
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?,
        ));
        let started = runtime.spawn(async {
            let (home, member) = (Cluster::start().await?, Cluster::shared().await?);
            anyhow::Ok(HomeAndMember { _gateway: home.gateway_to(&member).await?, home, member })
        });
        started.await?
    };
    FLEET.get_or_try_init(start).await
}

impl HomeAndMember {
    /// The member is `east` by its address and a token, and `west` by its name and a client certificate.
    fn files(&self, token: &str, identity: &CertificateAndKey) -> [(&'static str, String); 4] {
        let by_certificate =
            json!({"client-certificate": "tls.crt", "client-key": format!("{SECRETS}/members/tls.key")});
        [
            (
                "east",
                self.member.kubeconfig(
                    "east",
                    &format!("https://{}", self.member.address()),
                    &json!({"token": token}),
                ),
            ),
            ("west", self.member.kubeconfig("default", &format!("https://{NAME}"), &by_certificate)),
            ("tls.crt", identity.certificate.clone()),
            ("tls.key", identity.key.clone()),
        ]
    }

    fn pod(&self, backend: Backend, files: &[(&str, String); 4]) -> PodBuilder {
        self.home
            .pod(backend)
            .host_alias(NAME, self.member.address_v6().ip())
            .secret("members", &borrowed(files))
            .annotation(keys::KUBECONFIGS, format!("{SECRETS}/members/east, west={SECRETS}/members/west"))
            .annotation(keys::GATEWAYS, format!("{GATEWAY}/{{cluster}}/proxy"))
    }

    /// Waits until the member has audited the creation of the ConfigMap `name`, and says by whom.
    async fn creator(&self, name: &str) -> Result<Value> {
        let find =
            || async { Ok(self.member.audit(name)?.pop().context("it has not")?["user"]["username"].take()) };
        eventually("the member has audited the write", find).await
    }
}

fn borrowed<'a>(files: &'a [(&str, String); 4]) -> [(&'a str, &'a str); 4] {
    files.each_ref().map(|(name, text)| (*name, text.as_str()))
}

/// Runs stock kubectl on one of the pod's kubeconfigs.
async fn kubectl(pod: &Pod, cluster: &str, line: &str) -> Result<String> {
    let config = format!("--kubeconfig={SECRETS}/members/{cluster}");
    pod.kubectl(&Vec::from_iter([config.as_str()].into_iter().chain(line.split(' ')))).await
}

/// A client of `west` that has the agent's CA for it, and no credentials.
async fn stranger(fleet: &HomeAndMember, pod: &Pod) -> Result<Client> {
    let config: Value = serde_json::from_str(&kubectl(pod, "west", "config view --raw -o json").await?)?;
    let ca =
        config["clusters"][0]["cluster"]["certificate-authority-data"].as_str().context("it has no CA")?;
    let ca = String::from_utf8(BASE64_STANDARD.decode(ca)?)?;
    pod.client_of(fleet.member.address_v6()).named(NAME).trusting(&ca)
}

async fn each_cluster_is_sharded_limited_and_sees_its_own_credentials(
    mode: AgentMode,
    backend: Backend,
) -> Result<()> {
    let fleet @ HomeAndMember { member, .. } = fleet().await?;
    let (own, foreign) = (member.namespace("own").await?, member.namespace("foreign").await?);
    for namespace in [&own, &foreign] {
        member.admin().create(config_map(namespace, "first")).await?;
    }
    let rule = json!({
        "name": "creates", "triggerPolicy": "LimiterOnly", "bucket": {"burst": 1, "limit": 1, "interval": "1h"},
        "resourceRules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create"], "clusters": ["east", "west", "south"]}],
    });
    let policy = file(&[
        shard("one", &[&own]),
        resource("CircuitBreaker", "careful", json!({"rateLimitings": [rule]})),
    ]);
    let ((token, account), user) = (member.member_token().await?, sandbox::unique("operator"));
    let files = fleet.files(&token, &member.client_certificate(&user)?);
    let pod = fleet.pod(backend, &files).mode(mode).policy(policy).start().await?;

    for (cluster, user) in [("east", account), ("west", user)] {
        assert_eq!(
            kubectl(&pod, cluster, "get configmaps -A -o jsonpath={..namespace}").await?.split(' ').next(),
            Some(&*own)
        );
        assert!(!kubectl(&pod, cluster, "get configmaps -A").await?.contains(&foreign));
        let name = sandbox::unique("made");
        kubectl(&pod, cluster, &format!("create configmap -n {own} {name}")).await?;
        assert_eq!(fleet.creator(&format!("\"{name}\"")).await?, user);
    }
    let (home, south) = (pod.client()?, format!("{GATEWAY}/south/proxy/api/v1"));
    assert_eq!(home.get(format!("{south}/configmaps")).send().await?.names()?.len(), 3);
    let mut watch = home.get(format!("{south}/configmaps?watch=1&timeoutSeconds=1")).stream().await?;
    for _ in 0..3 {
        assert_eq!(watch.event().await?.context("no event")?["object"]["metadata"]["namespace"], own);
    }
    assert_eq!(watch.event().await?, None);

    let create = async |path: String| {
        anyhow::Ok(
            home.post(path).json(&json!({"metadata": {"generateName": "a"}})).send().await?.status.as_u16(),
        )
    };
    assert_eq!(create(format!("{GATEWAY}/north/proxy/api/v1/namespaces/{foreign}/configmaps")).await?, 403);
    fleet.home.ensure_namespace(&own).await?;
    for (prefix, second) in
        [(&*south, 429), (&format!("{GATEWAY}/north/proxy/api/v1"), 201), ("/api/v1", 201)]
    {
        let path = format!("{prefix}/namespaces/{own}/configmaps");
        assert_eq!([create(path.clone()).await?, create(path).await?], [201, second], "{prefix}");
    }
    let limited = stranger(fleet, &pod).await?.post(format!("/api/v1/namespaces/{own}/configmaps"));
    assert_eq!(limited.json(&config_map(&own, "more")).send().await?.status, 429);

    let version = format!("version=\"v1.{}.", member.minor_version());
    eventually("each cluster's version is known", || async {
        let known = pod.metric("ctrlmesh_cluster_info", &[&version]).await?;
        ensure!(known == 5, "{known} are");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_certificate_is_presented_only_for_its_holder_and_a_rotation_is_followed() -> Result<()> {
    let fleet @ HomeAndMember { member, .. } = fleet().await?;
    let (token, first) = (member.member_token().await?.0, member.client_certificate("first")?);
    let pod = fleet.pod(Backend::Auto, &fleet.files(&token, &first)).start().await?;
    let (west, second) = (stranger(fleet, &pod).await?, member.client_certificate("second")?);
    let user = async |client: Client| {
        let reply = client.get("/api/v1/namespaces/default").send().await?;
        if reply.status != 200 {
            return Ok(json!(reply.status.as_u16()));
        }
        anyhow::Ok(member.audit_event(&reply.headers).await?["user"]["username"].take())
    };
    assert_eq!(user(west.presenting(&first)).await?, "first");
    assert_eq!(user(west.clone()).await?, 403);
    assert_eq!(user(west.presenting(&second)).await?, 401);

    let (token, account) = member.member_token().await?;
    pod.set_secret("members", &borrowed(&fleet.files(&token, &second)))?;
    eventually("the operator has the new token", || async {
        ensure!(kubectl(&pod, "east", "config view --raw").await?.contains(&token));
        Ok(())
    })
    .await?;
    let name = sandbox::unique("made");
    kubectl(&pod, "east", &format!("create configmap -n default {name}")).await?;
    assert_eq!(fleet.creator(&format!("\"{name}\"")).await?, account);

    // An operator that has read its kubeconfig once outlives the agent, and a file that has gone bad.
    let mut files = fleet.files(&token, &second);
    files[0].1 = "clusters: [".to_owned();
    pod.set_secret("members", &borrowed(&files))?;
    pod.agent().logged("kubeconfig rejected").await?;
    kubectl(&pod, "east", "get namespace default").await?;
    pod.agent().restart().await?;
    assert_eq!(
        [user(west.presenting(&first)).await?, user(west.presenting(&second)).await?],
        ["first", "second"]
    );
    assert!(!pod.agent().log().contains(&token));
    Ok(())
}

#[tokio::test]
async fn a_cluster_is_verified_against_its_own_ca_alone() -> Result<()> {
    let fleet @ HomeAndMember { home, member, .. } = fleet().await?;
    let (token, account) = member.member_token().await?;
    let mut files = fleet.files(&token, &member.client_certificate("operator")?);
    files[0].1 = home.kubeconfig("east", &format!("https://{}", member.address()), &json!({"token": token}));
    let pod = fleet.pod(Backend::Auto, &files).start().await?;
    let error =
        kubectl(&pod, "east", "get --raw /api --request-timeout=2s").await.err().context("it passed")?;
    assert!(!member.audit(&account)?.iter().any(|it| it["user"]["username"] == account), "{error}");
    kubectl(&pod, "west", "get --raw /api").await?;
    let reachable = |name| pod.metric("ctrlmesh_cluster_reachable", name);
    assert_eq!([reachable(&["\"east\""]).await?, reachable(&["\"west\""]).await?], [0, 1]);
    Ok(())
}

#[tokio::test]
async fn the_cluster_is_a_key_to_shard_by_and_a_header_can_name_the_gateway() -> Result<()> {
    let HomeAndMember { home, member, .. } = fleet().await?;
    let namespace = member.namespace("any").await?;
    member.admin().create(config_map(&namespace, "one")).await?;
    let mut limit = limit(&["configmaps"], &["south"]);
    limit["selector"] = json!({"matchLabels": {keys::CLUSTER: "south"}});
    let spec = json!({"selector": {}, "limits": [limit]});
    let pod =
        home.pod(Backend::Auto).policy(file(&[resource("ShardingConfig", "south", spec)])).start().await?;
    for (cluster, expected) in [("south", 1), ("north", 0)] {
        let prefix = format!("{GATEWAY}/{cluster}/proxy");
        let list = pod.client()?.get(format!("{prefix}/api/v1/namespaces/{namespace}/configmaps"));
        assert_eq!(
            list.header("Mesh-Pre-Url-Added", prefix).send().await?.success()?.names()?.len(),
            expected
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_path_that_has_left_its_kubeconfig_stays_filtered() -> Result<()> {
    let fleet @ HomeAndMember { home, member, .. } = fleet().await?;
    let own = member.namespace("own").await?;
    let mut files = fleet.files("unused", &member.client_certificate("operator")?);
    let behind = |name| {
        home.kubeconfig(name, &format!("https://{}{GATEWAY}/{name}/proxy", home.address()), &json!({}))
    };
    files[0].1 = behind("first");
    let pod = fleet.pod(Backend::Auto, &files).annotation(keys::GATEWAYS, "");
    let pod = pod.policy(shard("one", &[&own]).to_string()).start().await?;
    files[0].1 = behind("second");
    pod.set_secret("members", &borrowed(&files))?;
    pod.agent().restart().await?;
    for name in ["first", "second"] {
        let list = pod.client()?.get(format!("{GATEWAY}/{name}/proxy/api/v1/namespaces"));
        assert_eq!(list.send().await?.names()?, [&*own]);
    }
    Ok(())
}

#[tokio::test]
async fn an_outage_behind_a_gateway_opens_no_breaker() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let down = async |_| Ok(http::Response::builder().status(503).body(String::new())?);
    let gateway = MockServer::start(cluster.server_tls()?, down).await?;
    let rule =
        json!({"name": "all", "bucket": {"burst": 2, "limit": 0, "interval": "1h"}, "resourceRules": [{}]});
    let policy = resource("CircuitBreaker", "careful", json!({"rateLimitings": [rule]}));
    let pod = cluster.pod(Backend::Auto).apiserver(gateway.address()).policy(policy.to_string());
    let pod = pod.annotation(keys::GATEWAYS, format!("{GATEWAY}/*/proxy")).start().await?;
    for _ in 0..5 {
        let delete = pod.client()?.delete(format!("{GATEWAY}/south/proxy/api/v1/nodes/a"));
        assert_eq!(delete.send().await?.status, 503);
    }
    Ok(())
}
