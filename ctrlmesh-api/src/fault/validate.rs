//! What can be wrong with a FaultInjection.

use super::window::Window;
use crate::guard::egress::{IDLE, check_method, check_regex};
use crate::problem::Field;
use crate::request::Verb;
use crate::resource::{FaultInjection, HttpFault, TextMatch};
use crate::rule::Pattern;

/// Reports at `at`, which is the resource.
pub fn validate(resource: &FaultInjection, at: &mut Field<'_>) {
    for (index, fault) in resource.spec.http_fault.iter().enumerate() {
        let at = &mut at.item("spec.httpFault", index);
        let rules = fault.all_resource_rules();
        let patterns: Vec<_> =
            rules.iter().map(|(path, rule)| Pattern::compile(rule, &mut at.child(path))).collect();
        Window::compile(fault.effective_time.as_ref(), &mut at.child("effectiveTime"));
        effects(fault, &patterns, at);
        if !egress(fault, at) && patterns.is_empty() {
            at.warn("matches no request; add match.resources, in which {} matches all");
        }
    }
}

fn effects(fault: &HttpFault, patterns: &[Pattern], at: &mut Field<'_>) {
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

/// Returns whether the fault has any match on traffic to other hosts.
fn egress(fault: &HttpFault, at: &mut Field<'_>) -> bool {
    let (by_url, by_parts) = (fault.url_matches(), fault.http_matches());
    for (path, it) in &by_url {
        let at = &mut at.child(path);
        at.warn(IDLE);
        check_method(it.method.as_deref().unwrap_or_default(), &mut at.child("method"));
    }
    for (path, it) in &by_parts {
        let at = &mut at.child(path);
        at.warn(IDLE);
        check_method(it.method.as_deref().unwrap_or_default(), &mut at.child("method"));
        for (field, text) in [("host.regex", &it.host), ("path.regex", &it.path)] {
            if let Some(TextMatch { regex: Some(regex), .. }) = text {
                check_regex(regex, &mut at.child(field));
            }
        }
    }
    !by_url.is_empty() || !by_parts.is_empty()
}
