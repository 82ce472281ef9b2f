//! `ctrlmesh adopt`: proposes a policy for an operator, and proves it by plans.

mod apply;
mod evidence;

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, value_parser};
use ctrlmesh_api::resource::ShardingUnit;
use ctrlmesh_inspect::plan::uncertainties;
use ctrlmesh_plan::adopt::{Division, DivisionSearch, PolicyProposal, SearchStep};
use ctrlmesh_plan::compare::{Plan, Uncertainty};
use ctrlmesh_plan::shadow::{OperatorSetup, ProposedManifests};
use ctrlmesh_plan_runner::PlanRunner;

use crate::output::{self, BAD};
use crate::plan::CHANGES;
use crate::plan::shadows::{ShadowArgs, clear_progress};

/// Work out a policy that shards and guards an operator, and prove it by plans
#[derive(Args)]
#[command(after_help = "\
It learns from a shadow of the operator, and prints commented YAML. Only --apply changes anything.
The exit status is 0 for a proven policy, 3 if only breakers can be offered, and 1 if it cannot tell.

Examples:
  ctrlmesh adopt deployment/db-operator -n operators > policy.yaml
  ctrlmesh adopt deployment/db-operator -n operators --shards 4 --apply")]
pub struct AdoptCommand {
    /// How many shards to make; with 1 there are only breakers
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..=256))]
    shards: u32,
    /// Apply the policy, and mesh and scale the workload
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    shadows: ShadowArgs,
}

impl AdoptCommand {
    pub async fn run(self) -> Result<ExitCode> {
        let (client, setup) = self.shadows.read_operator().await?;
        let title = setup.title();
        ensure!(
            setup.shards().is_empty(),
            "{title} has shards already; `ctrlmesh plan -f` tries a change to them"
        );
        let mut runner = self.shadows.runner(client.clone())?;
        step(&format!("Watching a shadow of {title}."));
        let mut seen = runner.observe(&setup).await?;
        ensure_certain(&seen.uncertainties(&[]))?;
        let shadow = &seen.control.pop().context("no shadow has run")?;
        let evidence = &runner.unless_interrupted(evidence::read(&client, &setup, &shadow.recording)).await?;
        let first = Division::from_evidence(&shadow.recording, evidence);
        let proposal = PolicyProposal {
            setup: &setup,
            shadow,
            evidence,
            division: &first,
            shards: self.shards,
            by: ShardingUnit::Namespace,
        };

        let mut search = DivisionSearch::new(first.clone(), evidence);
        let root = match self.shards {
            1 => Ok(None),
            _ if !first.is_of_use() => Err("nothing shows that it reconciles a namespaced resource; run this again once it has some objects".to_owned()),
            _ => find_root(&mut runner, &proposal, &mut search).await?.map(Some),
        };
        let proposal = PolicyProposal { division: search.division(), ..proposal };
        let policy = match &root {
            Ok(Some(root)) => format!("{root}---\n{}", proposal.breaker()),
            Ok(None) => proposal.breaker(),
            Err(why) => {
                PolicyProposal::comment(&format!("{title} cannot be sharded: {why}.")) + &proposal.breaker()
            }
        };
        clear_progress();
        output::print(&policy)?;
        match root {
            Err(why) => {
                step(&format!("{BAD}{title} cannot be sharded:{BAD:#} {}.", output::sanitize(&why)));
                step("Nothing was applied. `--shards 1 --apply` meshes it with the breakers alone.");
                return Ok(CHANGES.into());
            }
            Ok(root) if self.apply => {
                let patch = proposal.workload_patch(root.is_some());
                runner.unless_interrupted(apply::apply(&client, &setup, &policy, &patch)).await?;
                step(&format!(
                    "Applied. Its pods are being replaced; see `ctrlmesh status -n {}`.",
                    setup.namespace()
                ));
            }
            Ok(_) => step(
                "Nothing was applied. Run this again with --apply to mesh the operator under this policy.",
            ),
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Plans one root after another. Returns the first that makes no difference, or else why there is none.
async fn find_root(
    runner: &mut PlanRunner<'_>,
    first: &PolicyProposal<'_>,
    search: &mut DivisionSearch,
) -> Result<Result<String, String>> {
    // The search backs off what is read across namespaces, so a root by object gets one try.
    if let Some(namespace) = first.division.busiest_namespace(first.evidence) {
        let obstacle = first.division.obstacle_by_object(&first.shadow.recording, first.evidence);
        if obstacle.is_none() {
            let (plan, root) =
                plan_root(runner, &PolicyProposal { by: ShardingUnit::Object, ..*first }).await?;
            if search.clone().step(&plan) == SearchStep::Proven {
                return Ok(Ok(root));
            }
        }
        let why = obstacle.unwrap_or_else(|| "the shards would not do what the operator does".to_owned());
        step(&output::sanitize(&format!(
            "Most objects are in {namespace}, but cannot be divided one by one: {why}."
        )));
    }
    loop {
        let division = &search.division().clone();
        let (plan, root) = plan_root(runner, &PolicyProposal { division, ..*first }).await?;
        match search.step(&plan) {
            SearchStep::PlanAgain => {}
            SearchStep::Unshardable(why) => return Ok(Err(why)),
            SearchStep::Proven => return Ok(Ok(root)),
        }
    }
}

/// Plans the root of `proposal`. Returns the plan, and the text to print if that shows no changes.
async fn plan_root(runner: &mut PlanRunner<'_>, proposal: &PolicyProposal<'_>) -> Result<(Plan, String)> {
    let divided = output::sanitize(&proposal.division.divided().cloned().collect::<Vec<_>>().join(", "));
    let by = if proposal.by == ShardingUnit::Object { " by object" } else { "" };
    step(&format!("Planning {} shards that divide {divided}{by}.", proposal.shards));
    let sharded = with_policy(proposal.setup, &proposal.root())?;
    let (plan, shadows) = runner.plan(proposal.setup, &sharded, &[]).await?;
    ensure_certain(&plan.uncertainties)?;
    let proof = PolicyProposal::comment("A plan of this root showed no changes on today's objects.");
    let scale = format!("It needs {} meshed pods.", proposal.shards * proposal.replicas_per_shard());
    let shares = proposal.shares(&sharded.shards(), &shadows.candidate);
    Ok((plan, [proof, PolicyProposal::comment(&scale), shares, proposal.root()].concat()))
}

fn with_policy(setup: &OperatorSetup, yaml: &str) -> Result<OperatorSetup> {
    let policy = ctrlmesh_policy::load(yaml.as_bytes())
        .map_err(|problems| anyhow!("the proposed root is invalid: {problems}"))?;
    if let Some(problem) = policy.validate().errors().next() {
        bail!("the proposed root is invalid: {problem}");
    }
    setup.with_manifests(&ProposedManifests { objects: Vec::new(), policy }).map_err(|why| anyhow!(why))
}

fn ensure_certain(found: &[Uncertainty]) -> Result<()> {
    clear_progress();
    ensure!(found.is_empty(), "cannot tell how the operator behaves:\n{}", uncertainties(found).trim_end());
    Ok(())
}

/// Says on standard error what is being done, since standard output has the policy.
fn step(text: &str) {
    clear_progress();
    output::inform(text);
}
