//! A plan of the example operator's v2 over 10,000 Widgets, all of which it changes.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ctrlmesh_plan::compare::{PlanVerdict, ShadowOutcomes};
use ctrlmesh_tests::operator::OperatorProcess;
use ctrlmesh_tests::sandbox::CHECKOUT;
use ctrlmesh_tests::{Backend, Cluster, Pod, eventually, json};

use crate::figures::{MissedTargets, rounded};
use crate::populate;

const OBJECTS: usize = 10_000;
/// The default of `--settle`.
const SETTLE: Duration = Duration::from_secs(20);

pub async fn run(targets: &mut MissedTargets) -> Result<()> {
    let cluster = Cluster::start().await?;
    let crd = fs::read_to_string(format!("{CHECKOUT}/examples/operator/deploy/crd.yaml"))?;
    cluster.admin().create(serde_saphyr::from_str(&crd)?).await?;
    eventually("Widgets are served", || async { cluster.admin().read("/apis/example.com/v1/widgets").await })
        .await?;
    populate::with(&cluster, OBJECTS, |namespace, number| {
        let metadata = json!({"namespace": namespace, "name": format!("widget-{number}")});
        json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata, "spec": {}})
    })
    .await?;
    let shadow = || cluster.pod(Backend::Ebpf).planning().quiet().start();
    let (control, candidate) = (shadow().await?, shadow().await?);
    let operator =
        |pod: &Pod, program| OperatorProcess::start(pod.command(program).env("POD_NAME", pod.name()));
    let _operators = (operator(&control, "widget-operator-v1")?, operator(&candidate, "widget-operator-v2")?);

    let started = Instant::now();
    let (today, changed) = (control.settled_shadow(SETTLE).await?, candidate.settled_shadow(SETTLE).await?);
    let plan = ShadowOutcomes { control: vec![today], candidate: vec![changed], second_control: Vec::new() }
        .plan(&[]);
    let text = ctrlmesh_inspect::plan::text(&plan, "");
    let seconds = started.elapsed().as_secs_f64();
    ensure!(plan.verdict() == PlanVerdict::Changes, "{:?}", plan.uncertainties);
    ensure!(
        text.matches("status.echo: (none) → HELLO").count() == OBJECTS,
        "the plan has {:?}",
        plan.counts()
    );

    let mebibytes =
        control.agent().memory("VmHWM")?.max(candidate.agent().memory("VmHWM")?) as f64 / f64::from(1 << 20);
    println!("| Objects that change | Time, s | The larger agent's peak, MiB |\n|--:|--:|--:|");
    println!("| {OBJECTS} | {} | {} |", rounded(seconds), rounded(mebibytes));
    targets.at_most("a plan's time, s", seconds, 120.0);
    targets.at_most("a plan's agent, MiB", mebibytes, 64.0);
    Ok(())
}
