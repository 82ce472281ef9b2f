//! A breaker that the last release has opened, on the operator's writes in one namespace.

use ctrlmesh_tests::until;

use super::*;

const GUARDED: &str = "kube-public";
const PATH: &str = "/apis/ctrlmesh.kusionstack.io/v1alpha1/namespaces/widget-system/circuitbreakers/careful";

pub struct OpenBreaker<'a> {
    node: &'a Node,
    /// Its entry in `status.open`.
    entry: Value,
    /// How many writes it let through before it opened.
    writes: usize,
}

impl<'a> OpenBreaker<'a> {
    pub async fn open(node: &'a Node) -> Result<Self> {
        // The bucket is soon full again, so only the open state can be what refuses later writes.
        let rule = json!({
            "name": "statuses", "triggerPolicy": "Normal", "bucket": {"burst": 1, "limit": 1, "interval": "10s"},
            "resourceRules": [{"resources": ["widgets/status"], "verbs": ["update"], "namespaces": [GUARDED]}],
        });
        let mut breaker = resource("CircuitBreaker", "careful", json!({"rateLimitings": [rule]}));
        breaker["metadata"]["namespace"] = HOME.into();
        node.apply(&breaker.to_string()).await?;
        node.kubectl(&["wait", "-n", HOME, "circuitbreaker/careful", "--for=condition=InSync"]).await?;
        for name in ["a", "b", "c"] {
            node.admin().create(widget(GUARDED, name)).await?;
        }
        let mut breaker =
            node.until("the breaker is open", PATH, |it| it["status"]["open"][0].is_object()).await?;
        Ok(Self {
            node,
            entry: breaker["status"]["open"][0].take(),
            writes: status_writes(node, GUARDED)?.len(),
        })
    }

    /// Gives the operator a new Widget there, and sees its write refused.
    pub async fn assert_open(&self) -> Result<()> {
        let before = self.refusals().await?;
        self.node.admin().create(widget(GUARDED, &sandbox::unique("later"))).await?;
        until("a write is refused", || async { Ok(self.refusals().await? > before) }).await?;
        let open = self.node.admin().read(PATH).await?["status"]["open"].take();
        ensure!(open == json!([self.entry]), "{} has become {open}", self.entry);
        self.assert_no_write_has_passed()
    }

    pub async fn assert_only_a_reset_closes_it(&self) -> Result<()> {
        self.assert_no_write_has_passed()?;
        self.node.shell("ctrlmesh breaker reset careful -n widget-system").await?;
        self.node.admin().create(widget(GUARDED, "after-the-reset")).await?;
        until("a write passes", || async { Ok(status_writes(self.node, GUARDED)?.len() > self.writes) }).await
    }

    fn assert_no_write_has_passed(&self) -> Result<()> {
        let writes = status_writes(self.node, GUARDED)?;
        ensure!(
            writes.len() == self.writes,
            "the open breaker let writes through: {:?}",
            &writes[self.writes..]
        );
        Ok(())
    }

    /// How many requests the agents that run now have refused for a breaker.
    async fn refusals(&self) -> Result<u64> {
        let mut refusals = 0;
        for ordinal in 0..PODS {
            let metrics = self.node.metrics(HOME, &format!("widget-operator-{ordinal}")).await?;
            let refused = metrics.lines().filter(|line| line.contains(r#"outcome="breaker""#));
            refusals += refused.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum::<u64>();
        }
        Ok(refusals)
    }
}
