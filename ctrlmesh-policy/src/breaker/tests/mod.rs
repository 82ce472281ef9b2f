//! Tests of the breakers as an agent drives them, and the helpers that those share.

mod cascades;
mod edits;
mod levels;
mod limits;
mod matching;
mod refunds;
mod state_file;

use std::time::Duration;

use super::*;
use crate::load;
use crate::resources::PolicyResources;
use crate::testing::request;

const DELETE: &str = "DELETE /api/v1/namespaces/a/pods/b";

/// A CircuitBreaker with these entries of `rateLimitings`, in flow style.
fn breaker(metadata: &str, rules: &[&str]) -> String {
    let rules = rules.join("}, {");
    format!(
        "---\n{{apiVersion: ctrlmesh.kusionstack.io/v1alpha1, kind: CircuitBreaker, metadata: {{{metadata}}}, \
         spec: {{rateLimitings: [{{{rules}}}]}}}}\n"
    )
}

/// A rule on all deletes, whose bucket gains a token a minute.
fn on_deletes(name: &str, burst: u32, more: &str) -> String {
    format!(
        "name: {name}, bucket: {{burst: {burst}, limit: 1, interval: 1m}}, resourceRules: [{{verbs: [delete]}}], {more}"
    )
}

fn resources(yaml: &str) -> PolicyResources {
    load(yaml.as_bytes()).unwrap()
}

fn compile(yaml: &str) -> BreakerRules {
    let resources = resources(yaml);
    assert!(!resources.validate().has_errors(), "{}", resources.validate());
    BreakerRules::compile(&resources.breakers)
}

/// What an agent keeps, with a clock that the test moves and a state file in memory.
struct TestAgent {
    rules: BreakerRules,
    states: BreakerStates,
    now: EpochTime,
    file: Vec<u8>,
}

impl TestAgent {
    fn new(entries: &[&str]) -> Self {
        let (rules, states) = Default::default();
        let mut agent = Self { rules, states, now: EpochTime::from_secs(1_000_000), file: Vec::new() };
        agent.apply(&breaker("name: cb", entries));
        agent
    }

    fn apply(&mut self, yaml: &str) {
        self.rules = compile(yaml);
        self.adopt();
    }

    fn adopt(&mut self) {
        self.states.apply_rules(&self.rules, self.now);
        self.file = self.states.encode(MachineBoot::new("boot", EpochTime::ZERO));
    }

    fn restart(&mut self) {
        self.states =
            BreakerStates::decode(&self.file).map_or_else(|_| BreakerStates::lost(), |(states, _)| states);
        self.adopt();
    }

    fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
    }

    fn charge(&mut self, cost: &TokenCost) -> ChargeResult {
        let result = self.states.charge(cost, self.now);
        self.store(&result);
        result
    }

    fn store(&mut self, result: &ChargeResult) {
        if result.has_grown {
            self.file = self.states.encode(MachineBoot::new("boot", EpochTime::ZERO));
        }
        for StateFileRecord { offset, bytes } in result.records.iter().filter(|_| !result.has_grown) {
            self.file[*offset as usize..][..bytes.len()].copy_from_slice(bytes);
        }
    }

    fn refusal(&mut self, line: &str) -> Option<RuleRefusal> {
        let cost = self.rules.cost_of(&request(line));
        self.charge(&cost).refusal().cloned()
    }

    /// How many of `tries` requests pass.
    fn passes(&mut self, line: &str, tries: usize) -> usize {
        (0..tries).filter(|_| self.refusal(line).is_none()).count()
    }

    fn rule(&self, name: &str) -> RuleSnapshot {
        self.states.snapshot(self.now, 3).into_iter().find(|it| it.rule == name).unwrap()
    }
}
