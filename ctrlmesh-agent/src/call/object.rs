//! Finds out which object a call is about, and whether that is one of the operator's leader locks.

use std::borrow::Cow;

use ctrlmesh_policy::lock::{LeaderLocks, LockCertainty, MatchedLock};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::{RequestInfo, Verb};

use super::request::{Call, unreadable};

impl Call {
    /// The name of the object that the call is about. A create has it in the body, unless it is to be generated.
    pub async fn object_name(&mut self, request: &RequestInfo) -> Result<Option<String>, Refusal> {
        if request.verb != Verb::Create || !request.name.is_empty() {
            return Ok(Some(request.name.clone()).filter(|name| !name.is_empty()));
        }
        let Some(encoding) = self.encoding() else { return Ok(None) };
        ctrlmesh_wire::body::name(encoding, &self.body().await?).map_err(unreadable)
    }

    /// `request` with a create's name filled in, if it has one.
    pub async fn with_name(&mut self, request: &RequestInfo) -> Result<RequestInfo, Refusal> {
        Ok(RequestInfo { name: self.object_name(request).await?.unwrap_or_default(), ..request.clone() })
    }

    /// The name by which a handover decides whether the pod may make the call. `None` if it is about one of the
    /// operator's own locks.
    pub async fn name_for_handover(
        &mut self,
        write: &RequestInfo,
        locks: &LeaderLocks,
    ) -> Result<Option<String>, Refusal> {
        let named = self.unless_lock(write, locks, write.namespace.is_empty()).await?;
        Ok(named.map(|named| self.top_name.clone().unwrap_or_else(|| named.name.clone())))
    }

    /// The lock whose name the call's object has. That alone may not make it the lock.
    pub async fn named_lock(
        &mut self,
        request: &RequestInfo,
        locks: &LeaderLocks,
    ) -> Result<Option<MatchedLock>, Refusal> {
        if !locks.may_match(request) {
            return Ok(None);
        }
        Ok(locks.find(request, &self.object_name(request).await?.unwrap_or_default()))
    }

    /// The operator's own lock that the call is about, if any. All stages ask this, so that they agree.
    pub async fn own_lock(
        &mut self,
        request: &RequestInfo,
        locks: &LeaderLocks,
    ) -> Result<Option<MatchedLock>, Refusal> {
        let named = self.named_lock(request, locks).await?;
        Ok(named.filter(|it| it.certainty == LockCertainty::Certain || self.is_lock_by_content))
    }

    /// The operator's own lock that the call stands for, if it writes a LeaseCandidate.
    pub async fn candidates_lock(
        &mut self,
        request: &RequestInfo,
        locks: &LeaderLocks,
    ) -> Result<Option<MatchedLock>, Refusal> {
        let is_write = matches!(request.verb, Verb::Create | Verb::Update | Verb::Patch);
        let Some(encoding) = self.encoding().filter(|_| is_write && request.is_lease_candidate()) else {
            return Ok(None);
        };
        let name =
            ctrlmesh_wire::body::candidates_lease(encoding, &self.body().await?).map_err(unreadable)?;
        let lease = RequestInfo { resource: "leases".to_owned(), ..request.clone() };
        Ok(name.and_then(|name| locks.find(&lease, &name)))
    }

    /// `request` with a create's name filled in, if that `matters`. `None` if it is about one of the operator's own
    /// locks: no rule, fault or fence applies to that. A Lease is left to each stage, since a rule may name Leases.
    pub async fn unless_lock<'a>(
        &mut self,
        request: &'a RequestInfo,
        locks: &LeaderLocks,
        matters: bool,
    ) -> Result<Option<Cow<'a, RequestInfo>>, Refusal> {
        if !request.is_lease() && self.own_lock(request, locks).await?.is_some() {
            return Ok(None);
        }
        let mut named = Cow::Borrowed(request);
        if request.verb == Verb::Create
            && matters
            && let Some(name) = self.object_name(request).await?
        {
            named.to_mut().name = name;
        }
        Ok(Some(named))
    }
}
