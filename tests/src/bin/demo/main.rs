//! What `cargo xtask demo` runs in the sandbox. It prints only what it saw, and fails if that is not what ctrlmesh
//! promises.

mod plan;
mod setup;
mod terminal;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use ctrlmesh_tests::{Client, Pod};

use crate::setup::{BURST, DemoPod, LOCK, NAMESPACE, TARGET_NAMESPACE, TARGET_PODS};
use crate::terminal::{first_column, heading, note, prompt, quote};

#[derive(Parser)]
struct Options {
    /// Keep running afterwards
    #[arg(long)]
    keep: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    if let Err(error) = demo(Options::parse()).await {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

async fn demo(options: Options) -> Result<()> {
    heading("A real control plane, and two copies of one operator");
    let cluster = setup::cluster().await?;
    let operators = setup::operators(&cluster).await?;

    heading("A plan shows what the next version of an operator would do, before it does it");
    plan::show(&cluster).await?;
    if let Err(error) = show_features(&cluster.admin(), &operators).await {
        for DemoPod { pod, .. } in &operators {
            eprintln!("\nThe log of {}'s agent:\n{}", pod.name(), pod.agent().log());
        }
        return Err(error);
    }
    if options.keep {
        heading("Still running. Open a shell in a pod from another terminal; Ctrl-C here removes everything");
        for DemoPod { pod, .. } in &operators {
            note(terminal::shell_command(pod)?);
        }
        std::future::pending::<()>().await;
    }
    Ok(())
}

async fn show_features(admin: &Client, operators: &[DemoPod; 2]) -> Result<()> {
    heading("The same stock kubectl, the same rights: each pod sees only its shard");
    for operator in operators {
        sees_only_its_shard(operator).await?;
    }
    heading("Both take the same leader lock, and both lead");
    for operator in operators {
        takes_the_lock(&operator.pod).await?;
    }
    each_shard_has_a_lock(admin, operators).await?;
    heading("A bug deletes every pod that it can find, until the breaker opens");
    breaker_stops_mass_deletion(admin, &operators[0].pod).await
}

async fn sees_only_its_shard(DemoPod { pod, namespaces, .. }: &DemoPod) -> Result<()> {
    for script in ["kubectl get namespaces", "kubectl get configmaps --all-namespaces"] {
        let table = prompt(pod, script).await?;
        quote(&table);
        ensure!(first_column(&table) == namespaces, "{} should see just {namespaces:?}", pod.name());
    }
    Ok(())
}

async fn takes_the_lock(pod: &Pod) -> Result<()> {
    quote(&prompt(pod, "kubectl create -f lease.json").await?);
    let columns = "NAME:.metadata.name,HOLDER:.spec.holderIdentity";
    let table = prompt(pod, &format!("kubectl get lease {LOCK} -o custom-columns={columns}")).await?;
    quote(&table);
    let row: Vec<_> = table.lines().last().unwrap_or_default().split_whitespace().collect();
    ensure!(row == [LOCK, pod.name()], "{} should hold {LOCK}", pod.name());
    Ok(())
}

async fn each_shard_has_a_lock(admin: &Client, operators: &[DemoPod]) -> Result<()> {
    for DemoPod { pod, shard, .. } in operators {
        let name = format!("{LOCK}---{shard}");
        let lease =
            admin.read(format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/{name}")).await?;
        let holder = lease["spec"]["holderIdentity"].as_str().context("the lease has no holder")?;
        note(format!("In the apiserver, {holder} holds {name}."));
        ensure!(holder == pod.name(), "{} should hold it", pod.name());
    }
    Ok(())
}

async fn breaker_stops_mass_deletion(admin: &Client, pod: &Pod) -> Result<()> {
    let count =
        || async { admin.get(format!("/api/v1/namespaces/{TARGET_NAMESPACE}/pods")).send().await?.names() };
    let before = count().await?.len();
    let script = format!(
        "for p in $(kubectl -n {TARGET_NAMESPACE} get pods -o name); do kubectl -n {TARGET_NAMESPACE} delete $p; done"
    );
    let output = prompt(pod, &script).await?;

    let is_refusal = |line: &&str| line.contains("TooManyRequests") && line.contains("podDeletes");
    let (refusals, others): (Vec<_>, Vec<_>) = output.lines().partition(is_refusal);
    quote(&others.join("\n"));
    let (first, more) = refusals.split_first().context("the breaker refused nothing")?;
    quote(first);
    quote(&format!("... and {} more refusals", more.len()));

    let after = count().await?.len();
    note(format!("In the apiserver, {after} of {before} pods survived."));
    let expected = TARGET_PODS - BURST;
    ensure!(after == expected && refusals.len() == expected, "the breaker should have saved {expected}");
    Ok(())
}
