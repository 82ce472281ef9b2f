//! Works out the orders that each pod should have now.
//!
//! Fencing a pod is always safe, so it happens at once. Giving it a shard takes two passes: the claim, and then the
//! grant.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::board::{Course, Owed};
use super::{Board, Party, Target};
use crate::holding::Holding;
use crate::lease::AgentLease;
use crate::orders::Fence;
use crate::report::Orders;

impl<'a> Board<'a> {
    /// The orders that have changed. Each is to be written only over the version of the Lease that it was made from.
    pub fn new_orders(&self) -> impl Iterator<Item = (&Party<'a>, Orders)> {
        let needs_lease =
            |it: &&Party<'a>| it.lease.map_or(!it.is_gone(), |lease| !lease.is_spent(it.pod, self.now));
        let all = self.parties.iter().filter(needs_lease).map(|party| (party, self.orders(party)));
        all.filter(|(party, orders)| party.orders() != Some(orders))
    }

    fn orders(&self, party: &Party<'_>) -> Orders {
        let mut orders = match party.held().zip(self.course(party)) {
            Some((held, course)) => self.running(party, held, course),
            None => self.starting(party),
        };
        if party.is_gone() && party.lease.is_some_and(AgentLease::is_unsharded) {
            let first_seen = party.orders().and_then(|old| old.gone_since.clone());
            orders.gone_since = first_seen.or(Some(Time(self.now)));
        }
        let unchanged = party.orders().filter(|old| {
            (&old.hold, &old.fence, old.switch) == (&orders.hold, &orders.fence, orders.switch)
        });
        let last = party.orders().map(|it| it.serial).max(party.progress().map(|it| it.serial));
        orders.serial = unchanged.map_or(last.unwrap_or(0).saturating_add(1), |old| old.serial);
        orders
    }

    /// The orders for a pod that has not started. Its agent serves nothing before its Lease has changed, so the orders
    /// can simply be replaced.
    fn starting(&self, party: &Party<'_>) -> Orders {
        let next = match &party.target {
            Target::Hold(_) if party.is_leaving() => return waiting("the pod is being deleted".to_owned()),
            Target::Hold(next) => next,
            Target::Nothing(why) | Target::Unclear { why, .. } => return waiting(why.clone()),
        };
        let granted = Orders { hold: Some(next.clone()), ..Orders::default() };
        if party.hold() == Some(next) && party.fence().is_open() && self.unmeshed_rival(party, next).is_none()
        {
            return granted;
        }
        let claimed = Orders { claim: Some(next.clone()), ..Orders::default() };
        match self.blockers(party, next).next() {
            None if party.claim() == Some(next) => granted,
            None => claimed,
            Some(blocker) if next.is_live() && !matches!(blocker.owes, Owed::Report | Owed::Unmeshed) => {
                Orders {
                    hold: granted.hold,
                    fence: Fence::Standby,
                    wait: Some(blocker.to_string()),
                    ..claimed
                }
            }
            Some(blocker) => {
                Orders { wait: Some(format!("{next} is being handed over to it, and {blocker}")), ..claimed }
            }
        }
    }

    fn running(&self, party: &Party<'_>, held: &Holding, course: Course<'_>) -> Orders {
        let mut orders = Orders { hold: Some(held.clone()), ..Orders::default() };
        match party.orders() {
            Some(old) if old.switch || old.hold == orders.hold => {
                (orders.hold, orders.switch, orders.fence) =
                    (old.hold.clone(), old.switch, old.fence.clone());
            }
            // The pod's Lease was deleted and recreated, so other pods may have been granted what it holds.
            _ => return Orders { fence: Fence::Closed, ..orders },
        }
        if self.unmeshed_rival(party, held).is_some() {
            orders.fence = Fence::Closed;
        }
        match course {
            Course::Unclear if party.is_gone() && !self.is_told(party) && self.has_heirs(party) => {
                orders.fence.narrow(party.next().filter(|next| next.is_version_of(held)));
            }
            Course::Unclear => {}
            Course::Keep(_) if orders.fence.is_open() => {}
            Course::Keep(next) => {
                if self.is_cleared(party, next, &mut orders) {
                    (orders.fence, orders.claim) = (Fence::Open, None);
                }
            }
            Course::Switch(next) => self.switch(party, next, &mut orders),
            Course::Replace(kept) => orders.fence.narrow(kept),
        }
        orders
    }

    fn switch(&self, party: &Party<'_>, next: &Holding, orders: &mut Orders) {
        if !self.is_told(party)
            && !party.is_leaving()
            && let Some(heir) = self.unmanned_heir(party)
        {
            orders.wait = Some(format!("it keeps its namespaces until a pod of {heir} is at work"));
            return;
        }
        orders.fence.narrow(Some(next));
        // One switch at a time, so that the pod sees either what it has reported or what it has been granted.
        if self.is_cleared(party, next, orders) && self.is_fenced(party) && party.held() == party.hold() {
            *orders = Orders { hold: Some(next.clone()), switch: true, ..Orders::default() };
        }
    }

    /// Claims `next`, and says whether it may be granted.
    fn is_cleared(&self, party: &Party<'_>, next: &Holding, orders: &mut Orders) -> bool {
        if party.is_leaving() {
            return false;
        }
        orders.claim = Some(next.clone());
        orders.wait = self.blockers(party, next).next().map(|blocker| blocker.to_string());
        orders.wait.is_none() && party.claim() == Some(next)
    }
}

fn waiting(why: String) -> Orders {
    Orders { wait: Some(why), ..Orders::default() }
}
