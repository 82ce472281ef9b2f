//! What a write holds while it is in flight, and what it costs once its fate is known.

use serde_json::{Value, json};

use super::*;
use crate::refusal::Refusal;

const DONE: Fate = Fate::Applied { is_created: false, uid: None };
const PATIENT: Attempt = Attempt { is_confirmed: false, has_waited: false };
const FINAL: Attempt = Attempt { is_confirmed: true, has_waited: true };

fn stored(object: Value) -> StoredObject {
    serde_json::from_value(object).unwrap()
}

impl Agent {
    fn delete_of(&self, uid: &str) -> Bill {
        let object = stored(json!({"metadata": {"name": "b", "uid": uid}}));
        self.guards.bill_removal(&self.ledger.history.removal(&request(DELETE), &object, self.now))
    }

    /// The cause of the refusal, if there is one.
    fn reserve(&mut self, bill: &mut Bill) -> Option<Cause> {
        let Step::Decided(verdict) = self.ledger.reserve(bill, FINAL, self.now) else { panic!("undecided") };
        self.store(&verdict);
        verdict.refusal().map(|trip| trip.cause)
    }

    fn send(&mut self, uid: &str) -> Bill {
        let mut bill = self.delete_of(uid);
        assert_eq!(self.reserve(&mut bill), None);
        bill
    }

    fn settle(&mut self, bill: &Bill, fate: Fate) -> Settlement {
        let settlement = self.ledger.settle(bill, fate, self.now);
        self.store(&settlement.verdict);
        settlement
    }

    fn tokens(&self) -> u32 {
        self.rule("r").tokens.unwrap()
    }
}

#[test]
fn only_a_rejection_gives_a_token_back_and_a_crash_never_does() {
    let broken = Fate::of_refusal(&Refusal::Interrupted(String::new()));
    let fenced = Fate::of_refusal(&Refusal::Fenced(""));
    let of = |code| Fate::of_status(code, None);
    for (fate, tokens) in [(of(404), 2), (of(429), 2), (fenced, 2), (of(200), 1), (of(503), 1), (broken, 1)] {
        let mut agent = Agent::new(&[&on_deletes("r", 3, "")]);
        let (settled, _in_flight) = (agent.send("a"), agent.send("b"));
        agent.settle(&settled, fate);
        agent.restart();
        assert_eq!(agent.tokens(), tokens, "{fate:?}");
    }
}

#[test]
fn a_write_waits_for_tokens_in_flight_and_is_confirmed_before_it_opens_the_breaker() {
    let mut agent = Agent::new(&[&on_deletes("r", 1, "")]);
    let (first, mut second) = (agent.send("a"), agent.delete_of("b"));
    assert!(matches!(agent.ledger.reserve(&mut second, PATIENT, agent.now), Step::Wait));
    assert_eq!(agent.reserve(&mut second), Some(Cause::Busy));
    agent.settle(&first, DONE);
    assert!(matches!(agent.ledger.reserve(&mut second, PATIENT, agent.now), Step::Confirm));
    assert_eq!(agent.reserve(&mut second), Some(Cause::Opened { cost: 1, tokens: 0 }));
}

#[test]
fn a_refund_adds_nothing_to_a_bucket_that_a_reset_has_filled() {
    let rule = on_deletes("r", 2, "");
    let mut agent = Agent::new(&[&rule]);
    let before = agent.send("a");
    agent.apply(&breaker("name: cb, annotations: {ctrlmesh.kusionstack.io/reset: '1'}", &[&rule]));
    agent.send("b");
    agent.settle(&before, Fate::Rejected);
    assert_eq!(agent.tokens(), 1);
}

#[test]
fn an_object_is_charged_once_but_its_successor_under_the_same_name_is_charged_too() {
    let mut agent = Agent::new(&[&on_deletes("r", 5, "")]);
    let twins = [agent.send("a"), agent.send("a")];
    twins.iter().for_each(|bill| drop(agent.settle(bill, DONE)));
    let free = agent.send("a");
    assert_eq!(agent.tokens(), 4);
    agent.settle(&free, Fate::of_status(200, uid_of("successor")));
    assert_eq!(agent.tokens(), 3);
}

#[test]
fn retries_of_a_delete_in_doubt_pay_once_but_not_for_dependents() {
    let mut agent = Agent::new(&[&on_deletes("r", 5, "")]);
    for fate in [Fate::InDoubt, Fate::InDoubt, Fate::Rejected, DONE] {
        let bill = agent.send("a");
        agent.settle(&bill, fate);
        agent.ledger.history = History::decode(&agent.ledger.history.encode());
        assert_eq!(agent.tokens(), 4, "{fate:?}");
    }
    assert!(!agent.ledger.history.is_paid(uid_of("a").unwrap(), agent.now));

    for tokens in [3, 2] {
        let unidentified = agent.send("");
        agent.settle(&unidentified, Fate::InDoubt);
        assert_eq!(agent.tokens(), tokens);
    }
}

#[test]
fn an_own_object_is_free_for_ten_minutes_unless_it_has_been_crowded_out() {
    let mut agent = Agent::new(&[&on_deletes("r", 5, "")]);
    for uid in (0..=REMEMBERED_OBJECTS).filter_map(|it| uid_of(&it.to_string())) {
        agent.settle(&Bill { remembers_creation: true, ..Bill::default() }, Fate::of_status(201, Some(uid)));
    }
    let journal = [agent.ledger.history.take_journal(), b"{\"cut".to_vec()].concat();
    agent.ledger.history = History::decode(&History::decode(&journal).encode());
    agent.wait(599);
    assert_eq!(["0", "1"].map(|uid| agent.delete_of(uid).has_effects()), [true, false]);
    agent.wait(1);
    assert!(agent.delete_of("1").has_effects());
}

#[test]
fn an_audit_and_a_rollout_count_only_what_happened() {
    let mut agent = Agent::new(&[&on_deletes("r", 1, "enforcement: Audit")]);
    agent.guards = agent.guards.clone().counting_removals();
    let bills = ["a", "b", "c"].map(|uid| agent.send(uid));
    let fates = bills.iter().zip([Fate::Rejected, DONE, DONE]).map(|(bill, fate)| agent.settle(bill, fate));
    let found: Vec<_> = fates.map(|it| (it.removed, it.verdict.trips.len())).collect();
    assert_eq!(found, [(0, 0), (1, 0), (1, 1)]);
}

#[test]
fn a_backlog_is_for_its_rule_for_an_hour_and_not_for_a_new_pod() {
    let rules = [on_deletes("r", 2, ""), on_deletes("other", 2, "").replace("delete", "create")];
    let reset = "name: cb, annotations: {ctrlmesh.kusionstack.io/reset: 'fixed backlog.r=10'}";
    let (reset, mut agent) = (breaker(reset, &[&rules[0], &rules[1]]), Agent::new(&[&rules[0], &rules[1]]));
    agent.apply(&reset);
    let rejected = agent.send("a");
    agent.settle(&rejected, Fate::Rejected);
    assert_eq!((agent.tokens(), agent.rule("other").tokens), (12, Some(2)));
    agent.wait(3600);
    assert_eq!(agent.tokens(), 2);

    agent.ledger = Ledger::default();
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
    let gone = |before, after| Workload::StatefulSet.shrinkage(&patch, &before, Some(&after), None).pods;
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
    let guards =
        compile(&breaker("name: cb", &[&pods, &on_deletes("new", 5, "").replace("delete", "create")]));
    for (line, rule, why) in [
        ("DELETE /api/v1/namespaces/a", "pods", "in the Namespace"),
        ("DELETE /apis/apps/v1/namespaces/a/deployments/b", "pods", "goes with the workload"),
        ("PUT /apis/apps/v1/namespaces/a/statefulsets/b/scale", "pods", "lowers the replicas"),
        ("DELETE /apis/example.com/v1/namespaces/a/widgets/b", "pods", "that this one owns"),
        ("PATCH /api/v1/namespaces/a/secrets/b", "new", "is a create"),
    ] {
        let rules = guards.explain(&request(line), None).rules;
        assert!(
            matches!(&rules[..], [it] if it.applies && it.rule == rule && it.why.contains(why)),
            "{line}: {rules:?}"
        );
    }
    assert_eq!(
        guards.explain(&request("PUT /apis/apps/v1/namespaces/a/statefulsets/b/status"), None).rules,
        []
    );
}

#[test]
fn unknown_labels_neither_exempt_an_object_nor_lift_another_rule() {
    let spare = "name: spare, triggerPolicy: ForceClosed, resourceRules: [{verbs: [delete]}], \
                 objectSelector: {matchLabels: {scratch: 'yes'}}";
    let agent = Agent::new(&[&on_deletes("r", 1, ""), spare]);
    let costs = |labels: Option<&Labels>| agent.guards.bill_for(&request(DELETE), labels).has_effects();
    let scratch = Labels::from([("scratch".to_owned(), "yes".to_owned())]);
    assert_eq!([costs(Some(&scratch)), costs(Some(&Labels::new())), costs(None)], [false, true, true]);
}
