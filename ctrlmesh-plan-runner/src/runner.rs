//! The steps of a plan, in order.

use std::pin::Pin;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use ctrlmesh_plan::compare::{Plan, ShadowOutcome, ShadowOutcomes};
use ctrlmesh_plan::progress::ShadowStatus;
use ctrlmesh_plan::shadow::{OperatorSetup, ShadowGroup};
use futures_util::future::join_all;
use kube::{Api, Client};
use serde_json::Value;

use crate::objects::PlanObjects;
use crate::shadow::RunningShadow;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// How shadows are run.
#[derive(Clone, Debug)]
pub struct PlanSettings {
    /// For how long each must do nothing new.
    pub settle: Duration,
    /// How long each may take to start and settle.
    pub timeout: Duration,
    /// The outside hosts that they may really call.
    pub allowed_hosts: Vec<String>,
}

/// Runs shadows, and removes them again.
pub struct PlanRunner<'a> {
    /// A client that may create Jobs, pods and ConfigMaps in the operator's namespace, and port-forward to the pods.
    pub client: Client,
    /// How shadows are run.
    pub settings: PlanSettings,
    /// Is told every second what is being waited for.
    pub progress: Box<dyn FnMut(&str) + Send + 'a>,
    /// If this ends, the shadows are removed and the run fails.
    pub interrupt: Pin<Box<dyn Future<Output = ()> + Send + 'a>>,
}

/// One run of the runner.
struct ShadowRun<'a> {
    client: &'a Client,
    settings: &'a PlanSettings,
    progress: &'a mut (dyn FnMut(&str) + Send),
    objects: &'a mut PlanObjects,
    /// The volumes that were empty in the shadows.
    emptied_volumes: Vec<String>,
}

impl PlanRunner<'_> {
    /// What `changed` would do that `today` does not. It reads `configs` in place of the ConfigMaps and Secrets of
    /// their names.
    pub async fn plan(
        &mut self,
        today: &OperatorSetup,
        changed: &OperatorSetup,
        configs: &[Value],
    ) -> Result<(Plan, ShadowOutcomes)> {
        let (outcomes, emptied) = self.run(today, Some((changed, configs))).await?;
        let mut plan = outcomes.plan(&changed.shards());
        if !emptied.is_empty() {
            plan.notes.push(format!(
                "The operator can write to its volumes {}, so the shadows had empty ones.",
                emptied.join(", ")
            ));
        }
        Ok((plan, outcomes))
    }

    /// Does `work` between two runs, unless the runner is interrupted first.
    pub async fn unless_interrupted<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = &mut self.interrupt => Err(anyhow!("interrupted")),
            result = work => result,
        }
    }

    /// What `today` does. Only the control of the result has shadows.
    pub async fn observe(&mut self, today: &OperatorSetup) -> Result<ShadowOutcomes> {
        Ok(self.run(today, None).await?.0)
    }

    async fn run(
        &mut self,
        today: &OperatorSetup,
        change: Option<(&OperatorSetup, &[Value])>,
    ) -> Result<(ShadowOutcomes, Vec<String>)> {
        let Self { client, settings, progress, interrupt } = self;
        let mut objects = PlanObjects::start(client, today.namespace(), today.name()).await?;
        let keep_alive = objects.keep_alive();
        let mut run = ShadowRun {
            client,
            settings,
            progress: &mut **progress,
            objects: &mut objects,
            emptied_volumes: Vec::new(),
        };
        let outcomes = tokio::select! {
            outcomes = run.both_groups(today, change) => outcomes,
            error = keep_alive => Err(error),
            () = interrupt => Err(anyhow!("interrupted; the shadows are being removed")),
        };
        let emptied = run.emptied_volumes;
        objects.delete_all().await;
        Ok((outcomes?, emptied))
    }
}

impl ShadowRun<'_> {
    async fn both_groups(
        &mut self,
        today: &OperatorSetup,
        change: Option<(&OperatorSetup, &[Value])>,
    ) -> Result<ShadowOutcomes> {
        let mut shadows = self.start("control", today, &[]).await?;
        let controls = shadows.len();
        if let Some((changed, configs)) = change {
            shadows.extend(self.start("candidate", changed, configs).await?);
        }
        let mut control = self.finish(shadows).await;
        let candidate = control.split_off(controls);
        let mut outcomes = ShadowOutcomes { control, candidate, second_control: Vec::new() };
        if outcomes.needs_second_control() {
            let shadows = self.start("second-control", today, &[]).await?;
            outcomes.second_control = self.finish(shadows).await;
        }
        Ok(outcomes)
    }

    async fn start(
        &mut self,
        role: &str,
        setup: &OperatorSetup,
        configs: &[Value],
    ) -> Result<Vec<RunningShadow>> {
        let group =
            ShadowGroup::new(&self.objects.identity, role, setup, configs, &self.settings.allowed_hosts);
        let group = group.map_err(|why| anyhow!("{} cannot be planned: {why}", setup.title()))?;
        for object in group.configs.iter().chain(group.pods.iter().map(|it| &it.manifest)) {
            self.objects.create(object).await?;
        }
        self.emptied_volumes = group.emptied_volumes;
        let pods = Api::namespaced(self.client.clone(), setup.namespace());
        Ok(group.pods.iter().map(|pod| RunningShadow::new(pods.clone(), pod)).collect())
    }

    /// Waits until all `shadows` are settled at once, one has failed, or the time is up. It then deletes them.
    async fn finish(&mut self, mut shadows: Vec<RunningShadow>) -> Vec<ShadowOutcome> {
        let (started, settle) = (Instant::now(), self.settings.settle);
        let has_failed = loop {
            join_all(shadows.iter_mut().map(|it| it.poll(self.objects, settle))).await;
            let has_failed = shadows.iter().any(|it| matches!(it.status, ShadowStatus::Failed { .. }));
            let Some(waiting) = waiting_for(&shadows, settle)
                .filter(|_| !has_failed && started.elapsed() < self.settings.timeout)
            else {
                break has_failed;
            };
            (self.progress)(&waiting);
            tokio::time::sleep(POLL_INTERVAL).await;
        };
        let mut outcomes = Vec::new();
        for shadow in &shadows {
            outcomes.push(shadow.outcome(has_failed).await);
        }
        self.objects.delete_pods().await;
        outcomes
    }
}

/// One line on the shadows that have yet to settle, if there are any.
fn waiting_for(shadows: &[RunningShadow], settle: Duration) -> Option<String> {
    let reason = shadows.iter().find_map(|it| match &it.status {
        ShadowStatus::Waiting(_) if it.progress.has_listed && it.progress.failed_lists.is_empty() => Some(
            format!("has been quiet for {:.0} of {} s", it.progress.quiet_seconds.floor(), settle.as_secs()),
        ),
        ShadowStatus::Waiting(reason) => Some(reason.replace("has never", "has not yet")),
        _ => None,
    })?;
    let settled = shadows.iter().filter(|it| it.status == ShadowStatus::Settled).count();
    let writes: usize = shadows.iter().map(|it| it.progress.writes).sum();
    Some(format!(
        "{settled} of {} shadows have settled, with {writes} writes so far; the next {reason}",
        shadows.len()
    ))
}
