//! What becomes of a rule's state when the policy is edited.

use super::*;

fn opened(more: &str) -> TestAgent {
    let mut agent = TestAgent::new(&[&on_deletes("r", 2, more)]);
    assert_eq!(agent.passes(DELETE, 3), 2);
    agent
}

fn with_reset(value: &str, more: &str) -> String {
    let metadata = format!("name: cb, annotations: {{ctrlmesh.kusionstack.io/reset: '{value}'}}");
    breaker(&metadata, &[&on_deletes("r", 2, more)])
}

#[test]
fn an_open_breaker_stays_open_unless_its_rule_can_no_longer_open() {
    for (edited, passes) in [
        (on_deletes("r", 100, ""), 0),
        (on_deletes("r", 2, "perObject: true"), 0),
        (on_deletes("r", 2, "").replace("verbs: [delete]", "resources: [pods]"), 0),
        (on_deletes("r", 5, "triggerPolicy: LimiterOnly"), 3),
        (on_deletes("r", 2, "triggerPolicy: ForceClosed"), 9),
        (on_deletes("renamed", 2, ""), 2),
    ] {
        let mut agent = opened("");
        agent
            .apply(&breaker("name: cb", &[&on_deletes("added", 9, "").replace("delete", "create"), &edited]));
        assert_eq!(agent.passes(DELETE, 9), passes, "{edited}");
    }
}

#[test]
fn only_a_new_value_of_the_annotation_resets() {
    for more in ["", "perObject: true"] {
        let mut agent = opened(more);
        agent.apply(&with_reset("1", more));
        assert_eq!(agent.passes(DELETE, 3), 2);
        agent.restart();
        agent.apply(&breaker("name: cb", &[&on_deletes("r", 2, more)]));
        agent.apply(&with_reset("1", more));
        assert_eq!(agent.passes(DELETE, 3), 0);

        agent.rules = compile(&with_reset("2", more));
        agent.restart();
        assert_eq!(agent.passes(DELETE, 3), 2, "a reset while the agent was down");
    }
}

#[test]
fn rules_of_one_name_in_two_resources_are_two_rules() {
    let other = breaker("name: other", &[&on_deletes("r", 2, "")]);
    let mut agent = opened("");
    agent.apply(&(with_reset("1", "") + &other));
    assert_eq!(agent.passes(DELETE, 3), 2);
    agent.apply(&(with_reset("2", "") + &other));
    assert_eq!(agent.refusal(DELETE).unwrap().rule.breaker, "other");
}

#[test]
fn a_rule_starts_afresh_when_its_audit_ends() {
    let mut agent = TestAgent::new(&[&on_deletes("r", 2, "enforcement: Audit")]);
    assert_eq!(agent.passes(DELETE, 9), 9);
    agent.apply(&breaker("name: cb", &[&on_deletes("r", 2, "")]));
    assert_eq!(agent.passes(DELETE, 9), 2);
}

#[test]
fn a_rule_that_is_gone_for_a_moment_keeps_its_state() {
    for (absence, burst, passes) in [(5, 2, 0), (60, 2, 2), (5, 3, 3)] {
        let mut agent = opened("");
        agent.apply("");
        assert_eq!(agent.passes(DELETE, 9), 9);
        assert!(agent.states.snapshot(agent.now, 0).is_empty());
        agent.wait(absence);
        agent.apply(&breaker("name: cb", &[&on_deletes("r", burst, "")]));
        assert_eq!(agent.passes(DELETE, 9), passes, "after {absence} s, with burst {burst}");
    }
}

#[test]
fn a_clock_that_goes_back_does_not_prolong_a_window() {
    let mut agent = opened("recoverPolicy: {type: SleepingWindow, sleepingWindowSize: 1m}");
    agent.now -= Duration::from_secs(86_400);
    assert_eq!(agent.passes(DELETE, 1), 0);
    agent.wait(60);
    assert_eq!(agent.passes(DELETE, 1), 1);
}
