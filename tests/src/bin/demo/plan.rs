//! The demo's plan. With no kubelet here, it starts the two shadows itself, and prints what `ctrlmesh plan` would.

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use ctrlmesh_plan::compare::{ShadowOutcome, ShadowOutcomes};
use ctrlmesh_tests::{Backend, Cluster};

use crate::setup::{NAMESPACE, TARGET_NAMESPACE};
use crate::terminal::{note, prompt};

const SETTLE: Duration = Duration::from_secs(1);
const TODAY: &str = "kubectl label configmaps --all reconciled=yes";
const NEXT: &str =
    "kubectl set image pod/web-01 web=example.com/web:2; kubectl delete pod web-02 --wait=false";

/// Shows what the next version of an operator would do, and that it has done none of it.
pub async fn show(cluster: &Cluster) -> Result<()> {
    let pods = async || {
        anyhow::Ok(
            cluster.admin().read(format!("/api/v1/namespaces/{TARGET_NAMESPACE}/pods")).await?["items"]
                .take(),
        )
    };
    let before = pods().await?;
    let control = vec![shadow(cluster, "shadow-today", TODAY).await?];
    let candidate = vec![shadow(cluster, "shadow-next", &format!("{TODAY}; {NEXT}")).await?];
    let plan = ShadowOutcomes { control, candidate, second_control: Vec::new() }.plan(&[]);
    for line in
        ctrlmesh_inspect::plan::text(&plan, "The agents have compared each dry run with what is stored:")
            .lines()
    {
        writeln!(anstream::stdout(), "    {line}")?;
    }
    let counts = plan.counts();
    ensure!(
        (counts.change, counts.delete, plan.left_out) == (1, 1, 1),
        "the plan should have one change and one delete"
    );
    ensure!(pods().await? == before, "a shadow has changed a pod");
    note("In the apiserver, nothing has changed.");
    Ok(())
}

async fn shadow(cluster: &Cluster, name: &str, script: &str) -> Result<ShadowOutcome> {
    let pod = cluster.pod(Backend::Auto).name(name).namespace(NAMESPACE).planning().quiet().start().await?;
    prompt(&pod, &script.replace("kubectl", &format!("kubectl -n {TARGET_NAMESPACE}"))).await?;
    pod.settled_shadow(SETTLE).await
}
