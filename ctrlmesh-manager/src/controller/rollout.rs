//! Carries out the rollouts of one namespace. The decisions are in [`ctrlmesh_control::rollout`].

use anyhow::{Context, Result};
use ctrlmesh_api::resource::{RolloutPhase, RolloutStatus, ShardingConfig, ShardingConfigStatus};
use ctrlmesh_api::root;
use ctrlmesh_control::namespace::Namespace;
use ctrlmesh_control::rollout::{Advance, Situation, Source};
use futures_util::future::join_all;
use kube::ResourceExt;
use kube::runtime::events::EventType;

use super::reconcile::Reconciler;
use crate::templates::Templates;

impl Reconciler<'_> {
    /// Leaves in `namespace` the statuses that it has written, so that a pause follows a failure at once.
    pub(super) async fn rollouts(&self, namespace: &mut Namespace) -> Vec<Result<()>> {
        let mut results = Vec::new();
        let roots = namespace.shards.iter().filter_map(|it| it.valid()).filter(|it| is_concerned(it));
        for config in roots.cloned().collect::<Vec<_>>() {
            let written = self.rollout(namespace, &config).await.map(|rollout| {
                let known = namespace.shards.iter_mut().filter(|it| it.resource.metadata == config.metadata);
                known.for_each(|it| it.resource.status.get_or_insert_default().rollout = rollout.clone());
            });
            results.push(written);
        }
        let pauses = namespace.rollout_pauses();
        for pause in &pauses.write {
            results.push(self.writer.put(pause).await);
        }
        // After a failed write, the status that calls for a pause may be one that the cache has yet to see.
        if results.iter().all(Result::is_ok) {
            for pause in &pauses.remove {
                results.push(self.writer.delete(pause).await);
            }
        }
        results
    }

    /// Returns the status that is on record afterwards.
    async fn rollout(&self, namespace: &Namespace, config: &ShardingConfig) -> Result<Option<RolloutStatus>> {
        let recorded = config.rollout_status().cloned();
        let Some(root) = root::active_root(config).filter(|root| root.rollout.is_some()) else {
            return self.record(config, None).await;
        };
        let templates = Templates::new(&self.writer.0, &namespace.name);
        let Some(workload) = templates.workload(root.target()).await? else { return Ok(recorded) };
        let mut source = Source::read(&workload);
        source.is_handing_over = namespace.is_handing_over(config);
        let source = self.complete(source, &templates, namespace, config).await?;
        let situation = Situation::new(namespace, config, &source).context("the root has no rollout")?;

        let Advance { status, news } = situation.advance();
        for revision in situation.revisions_to_store(&status) {
            self.writer.put(&revision).await?;
        }
        if recorded.as_ref() != Some(&status) {
            // Only one write can succeed from this version, so each piece of news gets one Event.
            let written = self.record(config, Some(status)).await?;
            for it in news {
                let kind = if it.is_warning { EventType::Warning } else { EventType::Normal };
                self.announce(config, kind, it.reason, it.note).await;
            }
            return Ok(written);
        }
        let reason = if status.phase == RolloutPhase::RollingBack { "PodRolledBack" } else { "PodUpdated" };
        for pod in situation.pods_to_replace() {
            let note =
                format!("deleted pod {}, so that its successor gets the approved revision", pod.name());
            self.delete_pod(config, pod, reason, note).await?;
        }
        for revision in situation.spent_revisions(&status) {
            self.writer.delete(&revision).await?;
        }
        Ok(recorded)
    }

    /// Adds what the rollout asks for.
    async fn complete(
        &self,
        mut source: Source,
        templates: &Templates<'_>,
        namespace: &Namespace,
        config: &ShardingConfig,
    ) -> Result<Source> {
        source.stored = templates.stored_revisions(&config.name_any()).await?;
        let asked = Situation::new(namespace, config, &source).map(|it| (it.origins(), it.queries()));
        let (origins, queries) = asked.unwrap_or_default();
        for origin in origins {
            source.origins.extend(templates.origin(&origin).await?.map(|template| (origin, template)));
        }
        let answers = join_all(queries.iter().map(|query| self.prometheus.ask(query))).await;
        source.answers = queries.into_iter().zip(answers).collect();
        Ok(source)
    }

    async fn record(
        &self,
        config: &ShardingConfig,
        rollout: Option<RolloutStatus>,
    ) -> Result<Option<RolloutStatus>> {
        let status = ShardingConfigStatus { rollout, ..config.status.clone().unwrap_or_default() };
        self.writer.status(config, &status).await.map(|()| status.rollout)
    }
}

fn is_concerned(config: &ShardingConfig) -> bool {
    config.rollout_status().is_some() || root::active_root(config).is_some_and(|root| root.rollout.is_some())
}
