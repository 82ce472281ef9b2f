//! The same work leaves the same objects, whether the operator is outside the mesh or in shards.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use ctrlmesh_tests::{Cluster, Result, Value, eventually, json, progress};

use super::deployment::Deployment;
use super::kubelet::running_pods;
use super::state::ObjectSnapshot;
use super::subjects::{ControllerManager, JavaOperatorSdk, Kopf, OperatorUnderTest};
use super::{audit, documented};

const TENANT: &str = "team-";

/// What a user does to an application, in every tenant's namespace.
#[derive(Clone, Copy, Debug)]
enum Step {
    Apply(&'static str, usize),
    Remove(&'static str),
}

const IN_THREE_SHARDS: [Step; 5] = [
    Step::Apply("shop", 1),
    Step::Apply("blog", 1),
    Step::Apply("shop", 2),
    Step::Apply("blog", 3),
    Step::Remove("blog"),
];
const AFTER_RESHARDING: Step = Step::Apply("shop", 3);

#[tokio::test]
async fn kube_controller_manager() -> Result<()> {
    compare_as_documented::<ControllerManager>().await
}

#[tokio::test]
async fn kopf() -> Result<()> {
    compare_as_documented::<Kopf>().await
}

#[tokio::test]
async fn java_operator_sdk() -> Result<()> {
    compare_as_documented::<JavaOperatorSdk>().await
}

async fn compare_as_documented<S: OperatorUnderTest>() -> Result<()> {
    compare::<S>(documented("operators.md", S::NAME)?, None).await
}

/// Runs the operator outside the mesh, and then under `root` and `breaker`.
pub async fn compare<S: OperatorUnderTest>(root: Value, breaker: Option<Value>) -> Result<()> {
    let (expected, last) = unmeshed::<S>().await.context("outside the mesh")?;
    progress(format!("{} has left {} objects outside the mesh", S::NAME, last.len()));

    let cluster = cluster_with_tenants().await?;
    let _manager = cluster.manager().await?;
    let mut deployment = Deployment::install::<S>(&cluster).await?;
    deployment.root = root;
    if let Some(breaker) = &breaker {
        cluster.admin().apply(breaker.clone()).await?;
    }
    running_pods(&cluster.admin(), async {
        deployment.shard(3).await?;
        let has_rule = deployment.pods()[0].admin("/metrics").await?.text().contains(r#"rule="deletes""#);
        ensure!(has_rule == breaker.is_some(), "the breaker does not select the operator's pods");
        for (step, expected) in IN_THREE_SHARDS.into_iter().zip(&expected) {
            expected
                .ensure_same(&take::<S>(&cluster, step).await?)
                .with_context(|| format!("after {step:?}"))?;
        }
        ensure_divided(&cluster, &deployment)?;
        ensure_nothing_is_stuck(&deployment).await?;
        progress(format!("{} has done the same in three shards", S::NAME));

        deployment.shard(2).await?;
        last.ensure_same(&take::<S>(&cluster, AFTER_RESHARDING).await?).context("after resharding")?;
        audit::ensure_one_writer(&audit::writes(&cluster, &deployment.pods())?, &tenants())?;
        ensure_nothing_is_stuck(&deployment).await
    })
    .await
}

/// The states after each of [`IN_THREE_SHARDS`], and after the last step.
async fn unmeshed<S: OperatorUnderTest>() -> Result<(Vec<ObjectSnapshot>, ObjectSnapshot)> {
    let cluster = cluster_with_tenants().await?;
    let mut deployment = Deployment::install::<S>(&cluster).await?;
    deployment.run_unmeshed().await?;
    running_pods(&cluster.admin(), async {
        let mut states = Vec::new();
        for step in IN_THREE_SHARDS {
            states.push(take::<S>(&cluster, step).await?);
        }
        Ok((states, take::<S>(&cluster, AFTER_RESHARDING).await?))
    })
    .await
}

async fn take<S: OperatorUnderTest>(cluster: &Cluster, step: Step) -> Result<ObjectSnapshot> {
    let admin = cluster.admin().connect().await?;
    for namespace in tenants() {
        let application =
            |name, version| S::application(json!({"namespace": namespace, "name": name}), version);
        match step {
            Step::Apply(name, version) => {
                for manifest in application(name, version) {
                    admin.apply(manifest).await?;
                }
            }
            Step::Remove(name) => admin.remove(&application(name, 1)[0]).await?,
        }
    }
    ObjectSnapshot::settled::<S>(&admin, &tenants()).await.with_context(|| format!("after {step:?}"))
}

/// Each object has one writer, and each shard has done its part of the work.
fn ensure_divided(cluster: &Cluster, deployment: &Deployment) -> Result<()> {
    let writes = audit::writes(cluster, &deployment.pods())?;
    audit::ensure_one_writer(&writes, &tenants())?;
    for pod in deployment.pods() {
        let own = writes.iter().filter(|it| it.pod == pod.name() && it.namespace.starts_with(TENANT));
        let verbs: BTreeSet<_> =
            own.filter(|it| it.resource != "events").map(|it| it.verb.as_str()).collect();
        ensure!(
            verbs.contains("patch") && verbs.contains("delete"),
            "{} has only used {verbs:?}",
            pod.name()
        );
    }
    Ok(())
}

/// The root tells of a refused write only after a minute, so this also asks the agents whether there was one.
async fn ensure_nothing_is_stuck(deployment: &Deployment) -> Result<()> {
    for pod in deployment.pods() {
        let outside = pod.metric("ctrlmesh_writes_outside_shard_total", &[]).await?;
        ensure!(outside == 0, "{} has tried {outside} writes outside its shard", pod.name());
    }
    eventually("the root says that all is well", || deployment.ensure_healthy()).await
}

pub fn tenants() -> Vec<String> {
    (1..=6).map(|number| format!("{TENANT}{number}")).collect()
}

async fn cluster_with_tenants() -> Result<Cluster> {
    let cluster = Cluster::start().await?;
    for namespace in tenants() {
        cluster.ensure_namespace(&namespace).await?;
    }
    Ok(cluster)
}
