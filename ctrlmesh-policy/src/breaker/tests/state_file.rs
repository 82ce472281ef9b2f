//! What the state file keeps across a restart, and what happens when it is damaged.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_restart_at_any_moment_changes_no_answer(steps in prop::collection::vec((0..4u8, 0..40u64, 0..12u8), 1..40)) {
        let each = on_deletes("each", 2, "perObject: true, recoverPolicy: {type: SleepingWindow, sleepingWindowSize: 90s}");
        let all = on_deletes("all", 6, "triggerPolicy: LimiterOnly");
        let (mut steady, mut crashing) = (TestAgent::new(&[&each, &all]), TestAgent::new(&[&each, &all]));
        for (object, seconds, luck) in steps {
            steady.wait(seconds);
            crashing.wait(seconds);
            if luck == 0 {
                crashing.restart();
            }
            let line = format!("{DELETE}{object}");
            prop_assert_eq!(steady.refusal(&line), crashing.refusal(&line));
        }
    }
}

#[test]
fn every_changed_byte_and_every_cut_is_noticed() {
    let mut agent = TestAgent::new(&[&on_deletes("a", 2, ""), &on_deletes("b", 2, "")]);
    agent.passes(DELETE, 3);
    assert!(BreakerStates::decode(&agent.file).is_ok());
    for at in 0..agent.file.len() {
        let mut changed = agent.file.clone();
        changed[at] ^= 0x10;
        assert!(BreakerStates::decode(&changed).is_err(), "byte {at} changed");
        assert!(BreakerStates::decode(&agent.file[..at]).is_err(), "cut at {at}");
    }
    agent.file[16] = 2;
    assert_eq!(BreakerStates::decode(&agent.file).err(), Some(StateFileError::Version(2)));
}

#[test]
fn damage_leaves_breakers_open_until_a_reset() {
    for (more, cause) in [
        ("", RuleRefusalCause::StateLost),
        ("perObject: true", RuleRefusalCause::StateLost),
        ("triggerPolicy: LimiterOnly", RuleRefusalCause::TooFewTokens { cost: 1, tokens: 0 }),
    ] {
        let rule = on_deletes("r", 2, more);
        let mut agent = TestAgent::new(&[&rule]);
        agent.file.clear();
        agent.restart();
        agent.restart();
        assert_eq!(agent.refusal(DELETE).map(|refusal| refusal.cause), Some(cause), "{more}");
        agent.apply(&breaker("name: cb, annotations: {ctrlmesh.kusionstack.io/reset: now}", &[&rule]));
        assert_eq!(agent.passes(DELETE, 3), 2, "{more}");
    }
}

#[test]
fn the_format_is_the_documented_one() {
    let mut agent = TestAgent::new(&[&on_deletes("r", 2, "")]);
    agent.passes(DELETE, 1);
    let (header, record) = agent.file.split_at(256);
    assert!(header.starts_with(b"ctrlmesh-breaker\x01\0\0\0\x02\0\0\0\0\0\0\0"));
    assert_eq!((record.len(), record[0]), (256, 1));
    assert_eq!(record[1..9], 0x4a68_6922_4cc3_33b2_u64.to_le_bytes());
    assert_eq!(record[9..25], 60_000_000_000_u128.to_le_bytes());
    assert_eq!(record[42..50], [2, 0, 0, 0, 1, 0, 0, 0]);
}

#[test]
fn setting_the_clock_matters_only_across_a_reboot() {
    let (stored, stepped) = (EpochTime::from_secs(100), EpochTime::from_secs(9000));
    assert_eq!(MachineBoot::new("a", stepped).resume(MachineBoot::new("a", stored)).time, stored);
    assert_eq!(MachineBoot::new("b", stepped).resume(MachineBoot::new("a", stored)).time, stepped);
}

#[test]
fn a_file_that_release_0_1_0_wrote_opens_whole() {
    let mut agent = TestAgent::new(&[&on_deletes("r", 5, "")]);
    agent.rules = compile(&breaker(
        "name: cb, annotations: {ctrlmesh.kusionstack.io/reset: '1'}",
        &[&on_deletes("r", 5, "")],
    ));
    agent.file = include_bytes!("breakers-0.1.0.state").to_vec();
    agent.restart();
    let east = agent.rules.cost_of(&request(DELETE).in_cluster("east"));
    assert_eq!(agent.charge(&east).refusal().map(|refusal| refusal.cause), Some(RuleRefusalCause::Open));
    assert_eq!(agent.passes(DELETE, 5), 2);
}
