//! The parts of a policy that a pod cannot enforce, because it does not intercept what they are about.

use ctrlmesh_api::pod::PodIdentity;
use ctrlmesh_api::resource::names::ANY;
use ctrlmesh_api::resource::{CircuitBreaker, ResourceRule, WriteMode, keys, title};
use ctrlmesh_pod::intercept::Intercepts;
use ctrlmesh_wire::cluster::HOME;
use ctrlmesh_wire::problem::{FieldReporter, ValidationProblems};

use crate::egress::{CompiledTrafficInterceptRule, OutboundMatcher};
use crate::resources::PolicyResources;

/// Warns of each part of valid `resources` that applies to `pod`, but cannot be enforced with its `intercepts`.
pub fn unenforced_rules(
    resources: &PolicyResources,
    pod: &PodIdentity,
    intercepts: &Intercepts,
) -> ValidationProblems {
    let mut problems = ValidationProblems::default();
    for breaker in resources.breakers_for(pod) {
        of_breaker(breaker, intercepts, &mut problems.on(title(breaker)).child("spec"));
    }
    for resource in resources.faults_for(pod) {
        let mut object = problems.on(title(resource));
        for (index, fault) in resource.spec.http_fault.iter().enumerate() {
            let at = &mut object.item("spec.httpFault", index);
            for (path, matcher) in OutboundMatcher::of_fault(fault, &mut ValidationProblems::default().on(""))
            {
                of_matcher(&matcher, intercepts, &mut at.child(&path));
            }
            for (path, rule) in fault.all_resource_rules() {
                of_resource_rule(rule, intercepts, &mut at.child(&path));
            }
        }
    }
    problems
}

fn of_breaker(breaker: &CircuitBreaker, intercepts: &Intercepts, spec: &mut FieldReporter<'_>) {
    if breaker.spec.writes == WriteMode::DryRun && !intercepts.is_shadow {
        spec.child("writes").warn(
            "came after the pod was set up, so its calls to unlisted ports are real and it can go live again; \
             replace the pod to make it a shadow",
        );
    }
    let mut reported_already = ValidationProblems::default();
    for (index, limiting) in breaker.spec.rate_limitings.iter().enumerate() {
        let at = &mut spec.item("rateLimitings", index);
        for (index, rule) in limiting.rest_rules.iter().enumerate() {
            let matcher = OutboundMatcher::of_rest_rule(rule, &mut reported_already.on(""));
            of_matcher(&matcher, intercepts, &mut at.item("restRules", index));
        }
        for (index, rule) in limiting.resource_rules.iter().enumerate() {
            of_resource_rule(rule, intercepts, &mut at.item("resourceRules", index));
        }
    }
    for (index, rule) in breaker.spec.traffic_intercept_rules.iter().enumerate() {
        let at = &mut spec.item("trafficInterceptRules", index);
        let rule = CompiledTrafficInterceptRule::compile("", rule, &mut reported_already.on(""));
        if !intercepts.governs_egress() {
            at.warn(no_ports());
        } else if rule.is_for_other_port(intercepts) {
            at.warn(other_port());
        } else if rule.needs_tls_inspection(intercepts) {
            at.child("methods").warn(format!(
                "cannot be seen in unopened TLS, where the rule goes by the host alone; {}",
                inspect()
            ));
        }
    }
}

fn of_matcher(matcher: &OutboundMatcher, intercepts: &Intercepts, at: &mut FieldReporter<'_>) {
    if !intercepts.governs_egress() {
        at.warn(no_ports());
    } else if matcher.is_for_other_port(intercepts) {
        at.warn(other_port());
    } else if matcher.needs_tls_inspection(intercepts) {
        at.warn(format!(
            "needs a path, method or header, and so does not apply to unopened TLS; {}",
            inspect()
        ));
    }
}

fn of_resource_rule(rule: &ResourceRule, intercepts: &Intercepts, at: &mut FieldReporter<'_>) {
    let is_for_others = !rule.clusters.is_empty() && rule.clusters.iter().all(|it| it != HOME && it != ANY);
    if is_for_others && intercepts.kubeconfigs.is_empty() && intercepts.gateways.is_empty() {
        at.child("clusters").warn(format!(
            "names only other clusters, and the pod has neither of the annotations {} and {}",
            keys::KUBECONFIGS,
            keys::GATEWAYS
        ));
    }
}

fn no_ports() -> String {
    format!("has no effect on a pod without the annotation {}", keys::EGRESS_PORTS)
}

fn other_port() -> String {
    format!("is for a port that the pod's annotation {} leaves out", keys::EGRESS_PORTS)
}

fn inspect() -> String {
    format!("list the host in the pod's annotation {}", keys::EGRESS_INSPECT)
}

#[cfg(test)]
mod tests {
    use ctrlmesh_pod::installation::EGRESS_PORT;

    use super::*;

    #[test]
    fn a_rule_that_the_pods_ports_cannot_serve_is_reported() {
        let policy = "{apiVersion: ctrlmesh.kusionstack.io/v1alpha1, kind: CircuitBreaker, metadata: {name: cb}, spec: {
            rateLimitings: [{name: r, triggerPolicy: ForceOpened, restRules: [{method: PUT, url: 'https://a.test/*'}]}],
            trafficInterceptRules: [{name: t, interceptType: Whitelist, contents: ['a.test:8443'], methods: [GET]}]}}";
        let resources = crate::load(policy.as_bytes()).unwrap();
        for (ports, expected) in [
            (&[][..], &["has no effect", "has no effect"][..]),
            (&[80], &["is for a port", "is for a port"]),
            (&[8443], &["needs a path", "cannot be seen"]),
            (&[EGRESS_PORT], &[]),
        ] {
            let intercepts =
                Intercepts { egress_ports: ports.iter().copied().collect(), ..Intercepts::default() };
            let found = unenforced_rules(&resources, &PodIdentity::default(), &intercepts).0;
            let is_as_expected = found.iter().zip(expected).all(|(it, start)| it.message.starts_with(start));
            assert!(found.len() == expected.len() && is_as_expected, "{ports:?}: {found:?}");
        }
    }
}
