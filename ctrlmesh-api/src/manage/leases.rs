//! Which Leases there should be, and the orders in them.

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;

use super::{MANAGED_BY, MeshedPod, Namespace, Phase};
use crate::report::{self, AgentLease, Orders};
use crate::resource::keys;

impl Namespace {
    /// The Leases that are missing or whose orders have changed, with only the fields that the manager sets.
    pub fn leases_to_write(&self) -> Vec<Lease> {
        let outdated = self.active_pods().filter_map(|pod| {
            let orders = self.orders(pod);
            let given = self.leases.get(&pod.uid).and_then(|lease| lease.orders.as_ref());
            (given != Some(&orders)).then_some((pod, orders))
        });
        let leases = outdated.map(|(pod, orders)| {
            let mut lease = AgentLease::blank(pod.name(), &pod.uid);
            lease.labels_mut().insert(MANAGED_BY.0.to_owned(), MANAGED_BY.1.to_owned());
            lease.annotations_mut().insert(keys::ORDERS.to_owned(), report::encode(&orders));
            lease.annotations_mut().extend(pod.workload().map(|it| (keys::WORKLOAD.to_owned(), it)));
            lease
        });
        leases.collect()
    }

    /// The Leases of pods that have gone. They may be deleted once their open breakers are on record.
    pub fn spent_leases(&self) -> impl Iterator<Item = &AgentLease> {
        self.leases.values().filter(|lease| !self.may_run(lease))
    }

    fn orders(&self, pod: &MeshedPod) -> Orders {
        Orders { not_unsharded: pod.workload().and_then(|workload| self.sharded_sibling(pod, &workload)) }
    }

    /// An unsharded pod leads under the original lock, so it would act beside the leader of every shard.
    fn sharded_sibling(&self, pod: &MeshedPod, workload: &str) -> Option<String> {
        let leases = self
            .leases
            .values()
            .filter(|it| it.pod_uid != pod.uid && it.workload.as_deref() == Some(workload));
        let mut holders = leases
            .filter(|it| self.may_run(it))
            .filter_map(|it| Some((&it.pod, it.report.as_ref()?.shard.as_ref()?)));
        // Whoever writes a shard by hand for some of a workload's pods means the others to go without.
        let is_by_hand = |name| self.shard(name).is_some_and(|shard| self.root_of(shard).is_none());
        if let Some((sibling, shard)) = holders.find(|(_, shard)| !is_by_hand(shard.as_str())) {
            return Some(format!(
                "it would run unsharded while pod {sibling} of {workload} still holds the shard {shard}; \
                 delete the pods that hold a shard, or put the ShardingConfig back"
            ));
        }
        // An agent with a policy file never reports, so this wait ends when its Lease lapses.
        let is_awaited = |it: &&MeshedPod| {
            self.leases.get(&it.uid).is_none_or(|lease| lease.report.is_none() && lease.is_live(self.now))
        };
        let siblings = self.pods.iter().filter(|it| it.uid != pod.uid && it.phase == Phase::Running);
        let silent = siblings.filter(is_awaited).find(|it| it.workload().as_deref() == Some(workload))?;
        Some(format!(
            "it would run unsharded, and pod {} has yet to report whether it holds a shard",
            silent.name()
        ))
    }
}
