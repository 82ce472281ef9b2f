//! Bucket levels pass from one pod to the next.

use ctrlmesh_api::resource::{BucketLevel, keys};

use super::*;

fn limiter(burst: u32) -> TestAgent {
    TestAgent::new(&[&on_deletes("r", burst, "triggerPolicy: LimiterOnly")])
}

impl TestAgent {
    /// Renews its Lease, and returns the levels in it.
    fn report(&mut self) -> Vec<BucketLevel> {
        let report = self.states.begin_report(&[], self.now);
        let levels = report.levels.values().flatten().cloned().collect();
        self.states.confirm_report(report);
        levels
    }

    fn inherit(&mut self, levels: &[BucketLevel]) {
        self.states.inherit(levels.iter().map(|it| ("cb", it)));
    }
}

#[test]
fn a_new_pod_has_what_its_predecessor_left_and_what_has_been_earned_since() {
    let mut old = limiter(5);
    assert_eq!(old.report(), []);
    old.passes(DELETE, 4);
    old.wait(45);
    let levels = old.report();
    for (seconds, burst, expected) in [(59, 5, 1), (60, 5, 2), (45, 8, 4), (45, 3, 1), (3600, 5, 5)] {
        let mut new = limiter(burst);
        new.wait(seconds);
        new.inherit(&levels);
        assert_eq!(new.passes(DELETE, 10), expected, "after {seconds} s, with a burst of {burst}");
    }
}

#[test]
fn a_replica_that_has_paid_keeps_its_own_bucket_until_it_leads() {
    let (mut leader, mut replica) = (limiter(5), limiter(5));
    replica.passes(DELETE, 1);
    leader.passes(DELETE, 4);
    replica.inherit(&leader.report());
    assert_eq!((replica.passes(DELETE, 1), replica.rule("r").tokens), (1, Some(3)));
    replica.states.set_leader(true);
    assert_eq!(replica.passes(DELETE, 5), 1);
}

#[test]
fn a_level_from_before_a_reset_is_not_taken_over() {
    let (mut old, mut new) = (limiter(5), limiter(5));
    old.passes(DELETE, 5);
    let metadata = format!("name: cb, annotations: {{{}: x}}", keys::RESET);
    new.apply(&breaker(&metadata, &[&on_deletes("r", 5, "triggerPolicy: LimiterOnly")]));
    new.inherit(&old.report());
    assert_eq!(new.passes(DELETE, 10), 5);
}

#[test]
fn a_small_bucket_reports_every_charge_first_and_a_large_one_few() {
    for (burst, expected) in [(5, 5), (1000, 47)] {
        let (mut agent, mut reports) = (limiter(burst), 0);
        for _ in 0..burst + 10 {
            agent.passes(DELETE, 1);
            if agent.states.urgent_charges() > reports {
                agent.report();
                reports += 1;
            }
        }
        assert_eq!(reports, expected, "a burst of {burst}");
    }
}

#[test]
fn a_report_has_only_the_emptiest_of_very_many_buckets() {
    let mut rules: Vec<_> = (0..300).map(|n| on_deletes(&format!("r{n}"), 10, "")).collect();
    rules.push(on_deletes("small", 1, ""));
    let mut agent = TestAgent::new(&Vec::from_iter(rules.iter().map(String::as_str)));
    agent.passes(DELETE, 1);
    let levels = agent.report();
    assert_eq!((levels.len(), levels[0].rule.as_str()), (128, "small"));
}
