//! Validates a FaultInjection.

use ctrlmesh_api::resource::{FaultInjection, HttpFault};
use ctrlmesh_wire::problem::FieldReporter;
use ctrlmesh_wire::request::Verb;

use super::window::FaultTimeWindow;
use crate::egress::OutboundMatcher;
use crate::request_pattern::RequestPattern;

/// Reports the problems of `resource` at `at`, which stands for the whole resource.
pub fn validate(resource: &FaultInjection, at: &mut FieldReporter<'_>) {
    for (index, fault) in resource.spec.http_fault.iter().enumerate() {
        let at = &mut at.item("spec.httpFault", index);
        let rules = fault.all_resource_rules();
        let patterns: Vec<_> =
            rules.iter().map(|(path, rule)| RequestPattern::compile(rule, &mut at.child(path))).collect();
        FaultTimeWindow::compile(fault.effective_time.as_ref(), &mut at.child("effectiveTime"));
        effects(fault, &patterns, at);
        if OutboundMatcher::of_fault(fault, at).is_empty() && patterns.is_empty() {
            at.warn("matches no request; add match.resources, in which {} matches all");
        }
    }
}

fn effects(fault: &HttpFault, patterns: &[RequestPattern], at: &mut FieldReporter<'_>) {
    let ends_watches =
        fault.watch.as_ref().is_some_and(|it| it.drop_after.is_some() || it.expire_after.is_some());
    if fault.delay.is_none() && fault.abort.is_none() && !ends_watches {
        at.warn("does nothing; add delay, abort or watch");
    }
    let verbs = || patterns.iter().flat_map(|pattern| &pattern.verbs);
    if ends_watches && !verbs().any(|verb| matches!(verb, None | Some(Verb::Watch))) {
        at.child("watch").warn("never applies, since no rule has the verb watch");
    }
    match fault.abort.as_ref().map(|abort| abort.http_status) {
        Some(404) => {
            at.child("abort.httpStatus").warn("an operator takes 404 for a deletion, and may clean up")
        }
        Some(200..400) => {
            at.child("abort.httpStatus").warn("is no failure, so a client may think that all went well")
        }
        None | Some(400..600) => {}
        Some(code) => at.child("abort.httpStatus").error(format!("{code} is not a status; use 400 to 599")),
    }
}
