//! What a write reserves while it is in flight, and what it costs once its outcome is known.

use ctrlmesh_wire::selector::Labels;
use serde_json::{Value, json};

use super::*;
use crate::refusal::Refusal;

const DONE: WriteOutcome = WriteOutcome::Applied { is_created: false, uid: None };
const FIRST_ATTEMPT: ReserveAttempt = ReserveAttempt { is_confirmed: false, has_waited: false };
const LAST_ATTEMPT: ReserveAttempt = ReserveAttempt { is_confirmed: true, has_waited: true };

fn stored(object: Value) -> StoredObject {
    serde_json::from_value(object).unwrap()
}

impl TestAgent {
    fn delete_of(&self, uid: &str) -> TokenCost {
        let object = stored(json!({"metadata": {"name": "b", "uid": uid}}));
        self.rules.cost_of_removal(&self.states.history.removal(&request(DELETE), &object, self.now))
    }

    /// The cause of the refusal, if there is one.
    fn reserve(&mut self, cost: &mut TokenCost) -> Option<RuleRefusalCause> {
        let ReserveStep::Decided(result) = self.states.reserve(cost, LAST_ATTEMPT, self.now) else {
            panic!("undecided")
        };
        self.store(&result);
        result.refusal().map(|refusal| refusal.cause)
    }

    fn send(&mut self, uid: &str) -> TokenCost {
        let mut cost = self.delete_of(uid);
        assert_eq!(self.reserve(&mut cost), None);
        cost
    }

    fn settle(&mut self, cost: &TokenCost, outcome: WriteOutcome) -> FinalCharge {
        let final_charge = self.states.finish_write(cost, outcome, self.now);
        self.store(&final_charge.verdict);
        final_charge
    }

    fn tokens(&self) -> u32 {
        self.rule("r").tokens.unwrap()
    }
}

#[test]
fn only_a_rejection_gives_a_token_back_and_a_crash_never_does() {
    let broken = WriteOutcome::of_refusal(&Refusal::Interrupted(String::new()));
    let fenced = WriteOutcome::of_refusal(&Refusal::Fenced(""));
    let of = |code| WriteOutcome::of_status(code, None);
    for (outcome, tokens) in
        [(of(404), 2), (of(429), 2), (fenced, 2), (of(200), 1), (of(503), 1), (broken, 1)]
    {
        let mut agent = TestAgent::new(&[&on_deletes("r", 3, "")]);
        let (settled, _in_flight) = (agent.send("a"), agent.send("b"));
        agent.settle(&settled, outcome);
        agent.restart();
        assert_eq!(agent.tokens(), tokens, "{outcome:?}");
    }
}

#[test]
fn a_write_waits_for_tokens_in_flight_and_is_confirmed_before_it_opens_the_breaker() {
    let mut agent = TestAgent::new(&[&on_deletes("r", 1, "")]);
    let (first, mut second) = (agent.send("a"), agent.delete_of("b"));
    assert!(matches!(agent.states.reserve(&mut second, FIRST_ATTEMPT, agent.now), ReserveStep::Wait));
    assert_eq!(agent.reserve(&mut second), Some(RuleRefusalCause::Busy));
    agent.settle(&first, DONE);
    assert!(matches!(agent.states.reserve(&mut second, FIRST_ATTEMPT, agent.now), ReserveStep::Confirm));
    assert_eq!(agent.reserve(&mut second), Some(RuleRefusalCause::Opened { cost: 1, tokens: 0 }));
}

#[test]
fn a_refund_adds_nothing_to_a_bucket_that_a_reset_has_filled() {
    let rule = on_deletes("r", 2, "");
    let mut agent = TestAgent::new(&[&rule]);
    let before = agent.send("a");
    agent.apply(&breaker("name: cb, annotations: {ctrlmesh.kusionstack.io/reset: '1'}", &[&rule]));
    agent.send("b");
    agent.settle(&before, WriteOutcome::Rejected);
    assert_eq!(agent.tokens(), 1);
}

#[test]
fn an_object_is_charged_once_but_its_successor_under_the_same_name_is_charged_too() {
    let mut agent = TestAgent::new(&[&on_deletes("r", 5, "")]);
    let twins = [agent.send("a"), agent.send("a")];
    twins.iter().for_each(|cost| drop(agent.settle(cost, DONE)));
    let free = agent.send("a");
    assert_eq!(agent.tokens(), 4);
    agent.settle(&free, WriteOutcome::of_status(200, uid_digest("successor")));
    assert_eq!(agent.tokens(), 3);
}

#[test]
fn retries_of_a_delete_in_doubt_pay_once_but_not_for_dependents() {
    let mut agent = TestAgent::new(&[&on_deletes("r", 5, "")]);
    for outcome in [WriteOutcome::InDoubt, WriteOutcome::InDoubt, WriteOutcome::Rejected, DONE] {
        let cost = agent.send("a");
        agent.settle(&cost, outcome);
        agent.states.history = ObjectHistory::decode(&agent.states.history.encode());
        assert_eq!(agent.tokens(), 4, "{outcome:?}");
    }
    assert!(!agent.states.history.is_paid(uid_digest("a").unwrap(), agent.now));

    for tokens in [3, 2] {
        let unidentified = agent.send("");
        agent.settle(&unidentified, WriteOutcome::InDoubt);
        assert_eq!(agent.tokens(), tokens);
    }
}

#[test]
fn an_own_object_is_free_for_ten_minutes_unless_it_has_been_crowded_out() {
    let mut agent = TestAgent::new(&[&on_deletes("r", 5, "")]);
    for uid in (0..=REMEMBERED_OBJECTS).filter_map(|it| uid_digest(&it.to_string())) {
        agent.settle(
            &TokenCost { remembers_creation: true, ..TokenCost::default() },
            WriteOutcome::of_status(201, Some(uid)),
        );
    }
    let history_entries = [agent.states.history.take_history_entries(), b"{\"cut".to_vec()].concat();
    agent.states.history = ObjectHistory::decode(&ObjectHistory::decode(&history_entries).encode());
    agent.wait(599);
    assert_eq!(["0", "1"].map(|uid| agent.delete_of(uid).has_effects()), [true, false]);
    agent.wait(1);
    assert!(agent.delete_of("1").has_effects());
}

#[test]
fn an_audit_and_a_rollout_count_only_what_happened() {
    let mut agent = TestAgent::new(&[&on_deletes("r", 1, "enforcement: Audit")]);
    agent.rules = agent.rules.clone().counting_removals();
    let costs = ["a", "b", "c"].map(|uid| agent.send(uid));
    let outcomes = costs
        .iter()
        .zip([WriteOutcome::Rejected, DONE, DONE])
        .map(|(cost, outcome)| agent.settle(cost, outcome));
    let found: Vec<_> = outcomes.map(|it| (it.removed, it.verdict.refusals.len())).collect();
    assert_eq!(found, [(0, 0), (1, 0), (1, 1)]);
}

#[test]
fn a_backlog_is_for_its_rule_for_an_hour_and_not_for_a_new_pod() {
    let rules = [on_deletes("r", 2, ""), on_deletes("other", 2, "").replace("delete", "create")];
    let reset = "name: cb, annotations: {ctrlmesh.kusionstack.io/reset: 'fixed backlog.r=10'}";
    let (reset, mut agent) =
        (breaker(reset, &[&rules[0], &rules[1]]), TestAgent::new(&[&rules[0], &rules[1]]));
    agent.apply(&reset);
    let rejected = agent.send("a");
    agent.settle(&rejected, WriteOutcome::Rejected);
    assert_eq!((agent.tokens(), agent.rule("other").tokens), (12, Some(2)));
    agent.wait(3600);
    assert_eq!(agent.tokens(), 2);

    agent.states = BreakerStates::default();
    agent.apply(&reset);
    assert_eq!(agent.tokens(), 2);
    let mistyped = resources(&reset.replace("=10", "=ten")).validate();
    assert!(mistyped.warnings().any(|it| it.message.contains("backlog=200")), "{mistyped}");
}

#[test]
fn a_statefulset_loses_the_ordinals_that_it_no_longer_has() {
    let set = |start: u32, replicas: u32| {
        stored(
            json!({"metadata": {"name": "db"}, "spec": {"replicas": replicas, "ordinals": {"start": start}}}),
        )
    };
    let patch = request("PATCH /apis/apps/v1/namespaces/a/statefulsets/db");
    let gone = |before, after| WorkloadKind::StatefulSet.shrinkage(&patch, &before, Some(&after), None).pods;
    for (after, expected) in
        [(set(2, 1), "db-3 db-4"), (set(3, 3), "db-2"), (set(9, 3), "db-2 db-3 db-4"), (set(0, 9), "")]
    {
        let names: Vec<_> = gone(set(2, 3), after).into_iter().map(|it| it.request.name).collect();
        assert_eq!(names.join(" "), expected);
    }
    let all = gone(set(0, 2_000_000_000), set(0, 0));
    assert_eq!((all.len(), all.iter().map(|it| it.count).sum()), (5001, 2_000_000_000_u32));
}

#[test]
fn an_explanation_names_the_rules_that_pay_for_what_a_request_causes() {
    let pods = on_deletes("pods", 5, "").replace("[delete]", "[delete], resources: [pods]");
    let compiled =
        compile(&breaker("name: cb", &[&pods, &on_deletes("new", 5, "").replace("delete", "create")]));
    for (line, rule, why) in [
        ("DELETE /api/v1/namespaces/a", "pods", "in the Namespace"),
        ("DELETE /apis/apps/v1/namespaces/a/deployments/b", "pods", "goes with the workload"),
        ("PUT /apis/apps/v1/namespaces/a/statefulsets/b/scale", "pods", "lowers the replicas"),
        ("DELETE /apis/example.com/v1/namespaces/a/widgets/b", "pods", "that this one owns"),
        ("PATCH /api/v1/namespaces/a/secrets/b", "new", "is a create"),
    ] {
        let rules = compiled.explain(&request(line), None).rules;
        assert!(
            matches!(&rules[..], [it] if it.applies && it.rule == rule && it.why.contains(why)),
            "{line}: {rules:?}"
        );
    }
    assert_eq!(
        compiled.explain(&request("PUT /apis/apps/v1/namespaces/a/statefulsets/b/status"), None).rules,
        []
    );
}

#[test]
fn unknown_labels_neither_exempt_an_object_nor_lift_another_rule() {
    let spare = "name: spare, triggerPolicy: ForceClosed, resourceRules: [{verbs: [delete]}], \
                 objectSelector: {matchLabels: {scratch: 'yes'}}";
    let agent = TestAgent::new(&[&on_deletes("r", 1, ""), spare]);
    let costs =
        |labels: Option<&Labels>| agent.rules.cost_with_labels(&request(DELETE), labels).has_effects();
    let scratch = Labels::from([("scratch".to_owned(), "yes".to_owned())]);
    assert_eq!([costs(Some(&scratch)), costs(Some(&Labels::new())), costs(None)], [false, true, true]);
}
