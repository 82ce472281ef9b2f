//! Which rules apply, and what is reported of those that cannot.

use std::collections::BTreeSet;

use ctrlmesh_api::resource::LockSpec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;

use super::*;
use crate::lock::LeaderLocks;

fn on(name: &str, pattern: &str) -> String {
    on_deletes(name, 1, "").replace("verbs: [delete]", pattern)
}

fn applying(rules: &[String], line: &str) -> Vec<String> {
    let compiled = compile(&breaker("name: cb", &rules.iter().map(String::as_str).collect::<Vec<_>>()));
    let explained = compiled.explain(&request(line), None).rules;
    explained.into_iter().filter(|it| it.applies).map(|it| it.rule).collect()
}

#[test]
fn only_the_most_specific_rules_apply() {
    let rules = [
        on("all", ""),
        on("deletes", "verbs: [delete]"),
        on("pods", "resources: [pods]"),
        on("twin", "verbs: [delete]"),
    ];
    assert_eq!(applying(&rules, DELETE), ["deletes", "twin"]);
    assert_eq!(applying(&rules, "GET /api/v1/pods"), ["pods"]);
    assert_eq!(applying(&rules, "GET /api/v1/nodes"), ["all"]);
}

#[test]
fn only_a_rule_that_means_evictions_takes_them_from_a_delete_rule() {
    let (evict, deletes) = ("POST /api/v1/namespaces/a/pods/b/eviction", on("deletes", "verbs: [delete]"));
    let creates = on("creates", "verbs: [create], resources: [pods]");
    let evictions = on("evictions", "verbs: [create], resources: [pods/eviction]");
    assert_eq!(applying(&[deletes.clone(), creates], evict), ["creates", "deletes"]);
    assert_eq!(applying(&[deletes, evictions], evict), ["evictions"]);
}

#[test]
fn a_closer_rule_on_deletecollection_does_not_lift_the_limit_on_objects() {
    let rules =
        [on("objects", "verbs: [delete]"), on("calls", "verbs: [deletecollection], resources: [pods]")];
    assert_eq!(applying(&rules, "DELETE /api/v1/namespaces/a/pods"), ["calls", "objects"]);
}

#[test]
fn an_explanation_says_why_a_rule_lost() {
    let compiled = compile(&breaker("name: cb", &[&on("all", ""), &on("deletes", "verbs: [delete]")]));
    let rules = compiled.explain(&request(DELETE), None).rules;
    assert_eq!(rules[0].effect, "allows 1 at once and 1 every 60s, then opens until it is reset");
    assert_eq!(
        rules[1].why,
        "resourceRules[0] has only wildcards, but rule deletes of CircuitBreaker cb names the verb"
    );
}

#[test]
fn a_request_is_compared_with_few_of_many_rules() {
    let rules: Vec<String> = (0..300)
        .map(|n| {
            on(
                &format!("r{n}"),
                &format!("verbs: [delete], {}: [x{n}s]", ["namespaces", "resources", "names"][n % 3]),
            )
        })
        .collect();
    let compiled = compile(&breaker("name: cb", &rules.iter().map(String::as_str).collect::<Vec<_>>()));
    let delete = request("DELETE /api/v1/namespaces/x0s/x1s/x2s");
    assert_eq!(compiled.index.candidates(&delete, Some(&delete.name)).count(), 3);
}

fn any_pattern() -> impl Strategy<Value = String> {
    let list = |values: &'static [&'static str]| subsequence(values, 0..=2);
    let lists = (list(&["", "apps", "*"]), list(&["pods", "pods/status", "*/status", "deployments", "*"]));
    (lists, list(&["a", "b", "*"]), list(&["a", "b", "*"])).prop_map(|((groups, resources), namespaces, names)| {
        format!("apiGroups: {groups:?}, resources: {resources:?}, namespaces: {namespaces:?}, names: {names:?}")
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_index_finds_what_a_scan_finds(
        patterns in prop::collection::vec(any_pattern(), 1..12),
        group in select(&["api", "apis/apps"][..]),
        rest in select(&["pods", "namespaces/a/pods/b", "namespaces/b/pods/a/status", "namespaces/c/deployments/a"][..]),
    ) {
        let rules: Vec<String> = patterns.iter().enumerate().map(|(n, it)| on(&format!("r{n}"), it)).collect();
        let yaml = breaker("name: cb", &rules.iter().map(String::as_str).collect::<Vec<_>>());
        let (compiled, get) = (BreakerRules::compile(&resources(&yaml).breakers), request(&format!("GET /{group}/v1/{rest}")));
        let indexed: BTreeSet<_> = compiled.matching(&get).iter().map(|it| it.rule.id).collect();
        let scanned = compiled.rules.iter().filter(|it| it.patterns[0].matches(&get)).map(|it| it.id).collect();
        prop_assert_eq!(indexed, scanned);
    }
}

#[test]
fn mistakes_are_reported_at_their_field() {
    let rule = |more: &str| on_deletes("r", 1, more);
    for (rules, expected) in [
        (vec!["name: r, resourceRules: [{}]".into()], "Error [0].bucket: is required"),
        (vec![rule("").replace("1m", "0s")], "Error [0].bucket.interval: must be longer"),
        (vec![rule(""), rule("")], "Error [1].name: another rule"),
        (
            vec![rule("recoverPolicy: {type: SleepingWindow}")],
            "Error [0].recoverPolicy.sleepingWindowSize: is",
        ),
        (vec![rule("properties: {statusCode: '404'}")], "Error [0].properties.statusCode: would tell"),
        (vec![rule("properties: {statusCode: '200'}")], "Error [0].properties.statusCode: \"200\" is not"),
        (
            vec![rule("properties: {statuscode: '417'}")],
            "Warning [0].properties.statuscode: has no effect: did",
        ),
        (vec![rule("restRules: [{url: 'https://a/*/b'}]")], "Error [0].restRules[0].url: "),
        (vec!["name: r, triggerPolicy: ForceOpened".into()], "Warning [0]: never matches"),
        (
            vec![on("r", "resources: [pods]"), on("s", "apiGroups: [''], resources: [pods]")],
            "Warning [0]: is shadowed:",
        ),
        (vec![rule(""), on_deletes("s", 1, "triggerPolicy: ForceOpened")], "Warning [0]: is shadowed:"),
        (
            vec![rule(""), on("s", "apiGroups: [''], resources: [pods]")],
            "Warning [0]: is shadowed for delete pods",
        ),
        (vec![on("all", ""), rule(""), on("s", "verbs: [delete], resources: [pods]")], ""),
    ] {
        let yaml = breaker("name: cb", &rules.iter().map(String::as_str).collect::<Vec<_>>());
        let problems = resources(&yaml).validate().0;
        let found: Vec<String> = (problems.iter())
            .map(|it| {
                format!("{:?} {}: {}", it.severity, it.field.replace("spec.rateLimitings", ""), it.message)
            })
            .collect();
        assert_eq!(found.len(), usize::from(!expected.is_empty()), "{yaml}: {found:#?}");
        assert!(found.iter().all(|it| it.starts_with(expected)), "{yaml}: {found:#?}");
    }
}

#[test]
fn locks_are_known_from_the_resource_or_else_the_shard() {
    let with = |fields: &str| {
        compile(&breaker("name: cb", &[&on("r", "")]).replace("spec: {", &format!("spec: {{{fields}, ")))
    };
    let (shadow, paused) =
        (with("writes: DryRun, leaderElectionName: own"), with("writes: Paused, leaderElectionName: own"));
    for (compiled, path, expected) in [
        (&shadow, "configmaps/own", Some("own---east---dryrun")),
        (&shadow, "endpoints/shards", Some("shards---east---dryrun")),
        (&paused, "configmaps/own", Some("own")),
        (&paused, "endpoints/shards", Some("shards---east")),
        (&shadow, "secrets/own", None),
        (&shadow, "configmaps/x", None),
    ] {
        let locks = compiled.locks(LeaderLocks::of_shard("east", vec![LockSpec::named("shards")], "a"));
        let found = locks.presumed(&request(&format!("PUT /api/v1/namespaces/a/{path}")));
        assert_eq!(found.map(|it| it.lock.renamed).as_deref(), expected, "{path}");
    }
}
