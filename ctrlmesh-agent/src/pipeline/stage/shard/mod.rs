//! Keeps a request inside the pod's shard.

pub mod canary;
mod exclude;
pub mod narrow;
mod object_filter;
mod page;
mod streaming_list;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use ctrlmesh_api::pod::PodIdentity;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_policy::shard::{ResourceScope, Shard, ShardView};
use ctrlmesh_wire::filter::{FilterAction, FilterCallback};
use ctrlmesh_wire::request::{RequestInfo, Verb, field_selector};

use self::object_filter::ObjectFilter;
use crate::body;
use crate::call::pages::{ListDetail, ListPager};
use crate::call::{Call, CallResult, ReplyWithoutSending, controllers, read_whole};
use crate::exclusion::ExclusionState;
use crate::handover::HandoverFence;
use crate::metrics::StreamCounters;
use crate::pipeline::relay::{RelayContext, forward, respond};
use crate::shown_objects::ShownObjects;
use crate::stuck::StuckDetector;

/// Keeps the requests of a pod that holds a shard inside that shard.
pub struct ShardStage<'a> {
    pub shard: &'a Shard,
    pub pod: &'a PodIdentity,
    pub stuck: &'a StuckDetector,
    /// Knows what the pod has handed over. `None` with a policy file.
    pub fence: Option<&'a HandoverFence>,
    /// `None` with a policy file, where no manager lists the namespaces.
    pub exclusion: Option<&'a ExclusionState>,
    pub shown: &'a Arc<ShownObjects>,
}

impl ShardStage<'_> {
    /// Sends the call, narrowed to the shard, and filters the other shards' objects out of its reply.
    pub async fn send(&self, relay: &RelayContext<'_>, call: &mut Call, request: &RequestInfo) -> CallResult {
        let shard = self.shard;
        match request.verb {
            Verb::List | Verb::Watch => {
                let view = narrow::by_labels(call, request, shard).await?;
                if view.has_foreign_objects() {
                    return self
                        .send_filtered(relay, call, request, &ObjectFilter::new(view, self.shown))
                        .await;
                }
            }
            Verb::DeleteCollection => {
                let view = narrow::by_labels(call, request, shard).await?;
                // Every shard may see a resource, and still own only a part of what the request is for.
                let is_partly_owned = shard.fences_writes() && shard.is_owned_by_name(request);
                let is_by_name = view.scope() == Some(ResourceScope::Cluster)
                    || view.divides_objects() && !request.namespace.is_empty();
                match view.has_foreign_objects() {
                    true if !is_by_name => return Err(Refusal::OutsideShard(shard.name().to_owned())),
                    false if !is_partly_owned => {}
                    _ => return Box::pin(delete_each(call, request, shard, view)).await,
                }
            }
            Verb::Get
                if request.subresource.is_empty()
                    && shard.view(request).is_known_to_hide(&request.namespace, &request.name) =>
            {
                return Box::pin(self.get_hidden(relay, call, request)).await;
            }
            _ => {}
        }
        forward::send_resource(relay, call, request).await
    }

    /// Sends a list or watch that can reach other shards' objects.
    async fn send_filtered(
        &self,
        relay: &RelayContext<'_>,
        call: &mut Call,
        request: &RequestInfo,
        filter: &ObjectFilter,
    ) -> CallResult {
        let view = &filter.view;
        let can_exclude = view.can_exclude(request, &call.query(), self.shard.labelled_since(request));
        narrow::at_source(call, request, self.shard, view).await?;
        if request.verb == Verb::Watch {
            self.stuck.lock().reads.watches(request);
        }
        let callback = || self.callback(relay.metrics.traffic(request), request, filter.clone());
        if let Some(state) = self.exclusion.filter(|_| can_exclude)
            && let Some(terms) = Box::pin(exclude::choose(state, call, request, view)).await
        {
            return Box::pin(exclude::send(state, &terms, relay, call, request, filter, callback)).await;
        }
        page::send(relay, call, request, filter, callback).await
    }

    /// Keeps the objects that `filter` does, and counts all in `traffic`.
    fn callback(
        &self,
        traffic: Arc<StreamCounters>,
        request: &RequestInfo,
        filter: ObjectFilter,
    ) -> FilterCallback {
        let mut unreported =
            filter.view.is_keyed_by_name().then(|| Box::new((self.stuck.clone(), request.clone())));
        Box::new(move |object| {
            let action = filter.action(object);
            if action == FilterAction::ReadDetails {
                return action;
            }
            let is_kept = action == FilterAction::Keep;
            traffic.count_object(is_kept);
            // The request does not say whether its resource is cluster-scoped, but the first object that is dropped does.
            if let Some(first) = unreported.take_if(|_| !is_kept).filter(|_| object.namespace.is_empty()) {
                let (stuck, request) = *first;
                stuck.lock().reads.hid_cluster_scoped(&request);
            }
            action
        })
    }

    /// A get is never filtered, but one for an object that the shard's watches leave out is worth reporting.
    async fn get_hidden(
        &self,
        relay: &RelayContext<'_>,
        call: &mut Call,
        request: &RequestInfo,
    ) -> CallResult {
        let reply = forward::send_resource(relay, call, request).await?;
        // An operator goes on for a while with work that it had queued before a handover.
        let update = RequestInfo { verb: Verb::Update, ..request.clone() };
        let was_handed_over = self.fence.is_some_and(|it| it.lock().refuses(Some(&update), &update.name));
        if reply.status().is_success() && !was_handed_over {
            self.stuck.lock().reads.got(request, &self.pod.namespace, &self.pod.name);
        }
        Ok(reply)
    }
}

/// No selector picks out the objects that are a shard's by their names. So they are listed, and the caller's
/// request is sent once for each, narrowed to its name: that needs no `delete` permission, and keeps the options.
async fn delete_each(call: &mut Call, request: &RequestInfo, shard: &Shard, view: ShardView) -> CallResult {
    let (mut pages, mut has_deleted) = (ListPager::new(call, Some(view), ListDetail::Metadata)?, false);
    let deleted = async {
        while let Some(objects) = pages.next_or_error_reply().await? {
            for object in objects {
                let name = &object.metadata.name;
                if shard.fences_writes()
                    && !controllers::may_write(call, shard, request, name, object.owner()).await?
                {
                    continue;
                }
                let mut one = call.duplicate().await?;
                one.edit_query(|query| {
                    query.remove("limit");
                    query.remove("continue");
                    query.and_selector("fieldSelector", &field_selector::name_is(name));
                })?;
                let reply = read_whole(one.send().await?).await?;
                if !reply.status().is_success() {
                    return Err(ReplyWithoutSending::Answered(Box::new(reply)));
                }
                has_deleted = true;
            }
        }
        Ok(())
    };
    match deleted.await {
        Ok(()) => Ok(respond::success()),
        Err(ReplyWithoutSending::Answered(reply)) => Ok(reply.map(body::full)),
        // The caller must not be told that nothing was sent.
        Err(ReplyWithoutSending::Refused(Refusal::Unreachable(why))) if has_deleted => {
            Err(Refusal::Interrupted(why))
        }
        Err(ReplyWithoutSending::Refused(refusal)) => Err(refusal),
    }
}
