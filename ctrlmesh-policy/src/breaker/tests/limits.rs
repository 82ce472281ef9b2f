//! What each kind of rule lets pass.

use ctrlmesh_api::resource::BreakerState;
use ctrlmesh_wire::request::RequestInfo;

use super::*;

const LIMITER: &str = "triggerPolicy: LimiterOnly";
const WINDOW: &str = "recoverPolicy: {type: SleepingWindow, sleepingWindowSize: 5m}";

#[test]
fn the_trigger_policy_decides_what_an_empty_bucket_means() {
    for (policy, at_first, an_hour_later) in
        [("LimiterOnly", 3, 3), ("Normal", 3, 0), ("ForceOpened", 0, 0), ("ForceClosed", 9, 9)]
    {
        let mut agent = TestAgent::new(&[&on_deletes("r", 3, &format!("triggerPolicy: {policy}"))]);
        assert_eq!(agent.passes(DELETE, 9), at_first, "{policy}");
        agent.wait(3600);
        assert_eq!(agent.passes(DELETE, 9), an_hour_later, "{policy}");
        assert_eq!(agent.passes("GET /api/v1/pods", 9), 9, "{policy}");
    }
}

#[test]
fn a_sleeping_window_is_not_prolonged_by_refusals() {
    let mut agent = TestAgent::new(&[&on_deletes("r", 9, WINDOW)]);
    assert_eq!(agent.passes(DELETE, 10), 9);
    agent.wait(289);
    assert_eq!(agent.refusal(DELETE).unwrap().retry_after(), None);
    agent.wait(10);
    assert_eq!(agent.refusal(DELETE).unwrap().retry_after(), Some(1));
    agent.wait(1);
    assert_eq!(agent.rule("r").state, BreakerState::Closed);
    assert_eq!(agent.passes(DELETE, 9), 5, "five minutes earn five tokens");
}

#[test]
fn a_retry_is_invited_only_when_every_rule_will_soon_allow_it() {
    let mut agent = TestAgent::new(&[&on_deletes("r", 1, LIMITER)]);
    agent.passes(DELETE, 1);
    agent.wait(49);
    assert_eq!(agent.refusal(DELETE).unwrap().retry_after(), None);
    agent.wait(1);
    assert_eq!(agent.refusal(DELETE).unwrap().retry_after(), Some(10));

    agent.apply(&breaker("name: cb", &[&on_deletes("r", 1, LIMITER), &on_deletes("stop", 0, "")]));
    let refusal = agent.refusal(DELETE).unwrap();
    assert_eq!((refusal.rule.name.as_str(), refusal.retry_after()), ("stop", None));
}

#[test]
fn a_refused_request_costs_no_rule_anything() {
    let mut agent = TestAgent::new(&[&on_deletes("tight", 2, LIMITER), &on_deletes("loose", 10, "")]);
    assert_eq!(agent.passes(DELETE, 20), 2);
    let (tight, loose) = (agent.rule("tight"), agent.rule("loose"));
    assert_eq!((loose.tokens, loose.state), (Some(8), BreakerState::Closed));
    assert_eq!((tight.allowed, tight.refused, loose.allowed, loose.refused), (2, 18, 2, 0));
}

#[test]
fn an_audit_rule_refuses_nothing_and_overrides_nothing() {
    let trial = "name: trial, enforcement: Audit, bucket: {burst: 1, limit: 1, interval: 1m}, \
                 resourceRules: [{verbs: [delete], resources: [pods]}]";
    let mut agent = TestAgent::new(&[trial, &on_deletes("real", 4, "")]);
    assert_eq!(agent.passes(DELETE, 4), 4);
    assert_eq!((agent.rule("trial").refused, agent.rule("trial").state), (3, BreakerState::Opened));
    assert_eq!(agent.refusal(DELETE).unwrap().rule.name, "real");
}

fn delete_collection(agent: &mut TestAgent, names: &[&str]) -> Option<RuleRefusalCause> {
    let call = request("DELETE /api/v1/namespaces/a/pods");
    let mut cost = agent.rules.cost_of(&call);
    for name in names {
        agent.rules.add_object(
            &mut cost,
            &ObjectRemoval::unknown(RequestInfo { name: (*name).into(), ..call.clone() }),
        );
    }
    agent.charge(&cost).refusal().map(|refusal| refusal.cause)
}

#[test]
fn a_deletecollection_is_paid_whole_or_not_at_all() {
    let mut agent = TestAgent::new(&[&on_deletes("r", 5, LIMITER)]);
    assert_eq!(
        delete_collection(&mut agent, &["x"; 6]),
        Some(RuleRefusalCause::TooFewTokens { cost: 6, tokens: 5 })
    );
    assert_eq!(delete_collection(&mut agent, &["x"; 5]), None);
    assert_eq!(delete_collection(&mut agent, &[]), None);
    assert_eq!(agent.rule("r").tokens, Some(0));
}

#[test]
fn a_deletecollection_cannot_take_an_object_that_a_rule_names() {
    let keep = "name: keep, triggerPolicy: ForceOpened, resourceRules: [{verbs: [delete], names: [b]}]";
    let mut agent = TestAgent::new(&[keep]);
    assert_eq!(agent.rules.rules_counting_objects(&request("DELETE /api/v1/namespaces/a/pods")).len(), 1);
    assert_eq!(delete_collection(&mut agent, &["a", "c"]), None);
    assert_eq!(delete_collection(&mut agent, &["a", "b"]), Some(RuleRefusalCause::Forced));
}

#[test]
fn a_rule_on_deletecollection_alone_counts_calls() {
    let mut agent = TestAgent::new(&[&on_deletes("r", 1, LIMITER).replace("[delete]", "[deletecollection]")]);
    assert!(agent.rules.rules_counting_objects(&request("DELETE /api/v1/namespaces/a/pods")).is_empty());
    assert_eq!(delete_collection(&mut agent, &["x"; 6]), None);
    assert_eq!(
        delete_collection(&mut agent, &[]),
        Some(RuleRefusalCause::TooFewTokens { cost: 1, tokens: 0 })
    );
}

fn flood(agent: &mut TestAgent, objects: usize, each: usize) -> usize {
    (0..objects).map(|index| agent.passes(&format!("{DELETE}-{each}-{index}"), each)).sum()
}

#[test]
fn a_flood_of_cold_objects_frees_no_hot_or_open_one() {
    for policy in ["LimiterOnly", "Normal"] {
        let mut agent =
            TestAgent::new(&[&on_deletes("r", 1, &format!("perObject: true, triggerPolicy: {policy}"))]);
        assert_eq!(agent.passes(DELETE, 5), 1);
        agent.wait(1);
        assert_eq!(flood(&mut agent, 3 * TRACKED_OBJECTS, 1), 3 * TRACKED_OBJECTS);
        assert_eq!(agent.passes(DELETE, 1), 0, "{policy}");
        assert!(agent.states.snapshot(agent.now, usize::MAX)[0].hottest.len() <= TRACKED_OBJECTS);
        let hottest = &agent.rule("r").hottest[0];
        assert_eq!((hottest.object.as_str(), hottest.requests, hottest.refused), ("pods a/b", 6, 5));
    }
}

#[test]
fn new_loops_are_caught_in_a_table_full_of_warmer_objects() {
    let mut agent = TestAgent::new(&[&on_deletes("r", 5, "perObject: true")]);
    flood(&mut agent, TRACKED_OBJECTS, 3);
    let passed: usize = (0..20).map(|turn| agent.passes(&format!("{DELETE}{}", turn % 2), 1)).sum();
    assert_eq!(passed, 10);
}

#[test]
fn objects_that_find_the_table_full_of_open_ones_share_a_bucket() {
    let mut agent = TestAgent::new(&[&on_deletes("r", 2, "perObject: true")]);
    flood(&mut agent, TRACKED_OBJECTS, 3);
    assert_eq!(agent.rule("r").open_objects, TRACKED_OBJECTS);
    assert_eq!(flood(&mut agent, 10, 1), 2);
}

#[test]
fn each_cluster_has_a_breaker_of_its_own_that_outlasts_a_restart() {
    let mut agent = TestAgent::new(&[&on_deletes("r", 2, "")]);
    let passes = |agent: &mut TestAgent, cluster: &str| {
        let cost = agent.rules.cost_of(&request(DELETE).in_cluster(cluster));
        (0..3).filter(|_| agent.charge(&cost).refusal().is_none()).count()
    };
    assert_eq!(["east", "home"].map(|it| passes(&mut agent, it)), [2, 2]);
    agent.restart();
    agent.wait(600);
    assert_eq!(["east", "home", "west"].map(|it| passes(&mut agent, it)), [0, 0, 2]);

    let invented: usize = (0..1000).map(|number| passes(&mut agent, &format!("c{number}"))).sum();
    assert!(invented <= 2 * ctrlmesh_wire::cluster::MAX_CLUSTERS, "{invented}");
}
