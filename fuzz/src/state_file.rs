//! The breakers' state file, against a second reader that is written from ctrlmesh-policy/src/breaker/README.md.
//!
//! A `perObject` rule has half a megabyte of slots. So in an input, a free slot whose second byte is 0xff stands for
//! as many free ones as such a rule lacks, and the checksums and the count are put right afterwards.

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::sync::LazyLock;

use ctrlmesh_policy::breaker::{BreakerRules, BreakerStates, EpochTime, MachineBoot, TRACKED_OBJECTS};
use ctrlmesh_wire::request::{QueryString, RequestInfo};

use crate::Mutator;

pub const MAGIC: &[u8] = b"ctrlmesh-breaker";
const SLOT: usize = 256;
const SUM: usize = SLOT - 8;
const PADDING: [u8; 2] = [0, 0xff];
const NOW: EpochTime = EpochTime::from_secs(1_800_000_000);

static BREAKER_RULES: LazyLock<BreakerRules> = LazyLock::new(|| {
    BreakerRules::compile(
        &ctrlmesh_policy::load(include_bytes!("../../examples/policies/breaker.yaml")).unwrap().breakers,
    )
});

pub fn check(input: &[u8]) -> Option<()> {
    assert_eq!(BreakerStates::decode(input).is_ok(), read(input).is_some());
    let file = expand(input);
    let (ours, theirs) = (BreakerStates::decode(&file), read(&file));
    assert_eq!(ours.is_ok(), theirs.is_some());
    let (mut states, boot) = ours.ok()?;
    assert_eq!(read(&states.encode(boot)), theirs);
    // Whatever numbers it held, the agent can go on from them.
    run(&mut states);
    Some(())
}

fn run(states: &mut BreakerStates) {
    states.apply_rules(&BREAKER_RULES, NOW);
    for method in ["DELETE", "PUT"] {
        let request =
            RequestInfo::classify(method, "/api/v1/namespaces/a/pods/b", &QueryString::default()).unwrap();
        states.charge(&BREAKER_RULES.cost_of(&request), NOW);
    }
    states.snapshot(NOW, 3);
}

/// The fields of a rule, and the objects that it tracks, by their digests.
type DecodedRules = BTreeMap<Vec<u8>, (Vec<u8>, BTreeMap<Vec<u8>, Vec<u8>>)>;

/// The boot and the rules of a sound file, each field in one spelling.
fn read(file: &[u8]) -> Option<(Vec<u8>, DecodedRules)> {
    let (slots, []) = file.as_chunks::<SLOT>() else { return None };
    let (header, others) = slots.split_first()?;
    let start = [MAGIC, &1_u32.to_le_bytes(), &(slots.len() as u64).to_le_bytes()].concat();
    let is_sound = slots.iter().enumerate().all(|(index, slot)| slot[SUM..] == checksum(index, slot));
    (is_sound && header.starts_with(&start)).then_some(())?;

    let (mut rules, mut objects, mut count) = (DecodedRules::new(), Vec::new(), 0);
    for slot in others {
        let key = slot[1..9].to_vec();
        match slot[0] {
            0 => count += 1,
            2 => {
                let label = str::from_utf8(slot[43..SUM].get(..slot[42].into())?).ok()?;
                let time = u64::from_le_bytes(slot[25..33].try_into().ok()?);
                objects.push((time, key, [&breaker(slot)?, label.as_bytes()].concat()));
                count += 1;
            }
            1 if [0, TRACKED_OBJECTS].contains(&std::mem::take(&mut count)) && slot[50..58] != [0; 8] => {
                let reset = if slot[59] == 0 { &[] } else { &slot[60..68] };
                let cluster = str::from_utf8(slot[69..SUM].get(..slot[68].into())?).ok()?.as_bytes();
                let flags = [slot[58].min(1), slot[59].min(1)];
                let fields = [&breaker(slot)?, &slot[42..58], &flags, reset, cluster].concat();
                // Of an object that is there twice, the later level counts.
                objects.sort_by_key(|(time, ..)| *time);
                let objects = objects.drain(..).map(|(_, key, fields)| (key, fields)).collect();
                rules.insert(key, (fields, objects)).is_none().then_some(())?;
            }
            _ => return None,
        }
    }
    (count == 0).then(|| (header[28..44].to_vec(), rules))
}

fn breaker(slot: &[u8]) -> Option<Vec<u8>> {
    match slot[33] {
        0 => Some(slot[9..34].to_vec()),
        1 | 2 => Some(slot[9..42].to_vec()),
        _ => None,
    }
}

fn checksum(index: usize, slot: &[u8]) -> [u8; 8] {
    let mut hasher = fnv::FnvHasher::default();
    [&(index as u64).to_le_bytes()[..], &[0], &slot[..SUM], &[0]].iter().for_each(|part| hasher.write(part));
    hasher.finish().to_le_bytes()
}

fn expand(input: &[u8]) -> Vec<u8> {
    let mut slots = input.as_chunks::<SLOT>().0.to_vec();
    if let Some(at) = slots.iter().position(|slot| slot.starts_with(&PADDING)) {
        let present = slots[1..=at].iter().rev().take_while(|slot| slot[0] != 1).count();
        slots.splice(at..at, vec![[0; SLOT]; TRACKED_OBJECTS - present]);
    }
    let count = slots.len() as u64;
    for (index, slot) in slots.iter_mut().enumerate() {
        if index == 0 {
            slot[20..28].copy_from_slice(&count.to_le_bytes());
        }
        let sum = checksum(index, slot);
        slot[SUM..].copy_from_slice(&sum);
    }
    slots.concat()
}

/// The file of an agent that has served some requests.
pub fn sample() -> Vec<u8> {
    let mut states = BreakerStates::default();
    run(&mut states);
    let mut slots = states.encode(MachineBoot::new("boot", NOW)).as_chunks::<SLOT>().0.to_vec();
    slots.dedup_by(|slot, previous| slot[0] == 0 && previous[0] == 0);
    slots.iter_mut().filter(|slot| slot[0] == 0).for_each(|slot| slot[..2].copy_from_slice(&PADDING));
    slots.concat()
}

/// Changes one slot, and keeps the others where they are.
pub fn mutate(input: &[u8], mutator: &mut Mutator) -> Vec<u8> {
    let mut slots = input.as_chunks::<SLOT>().0.to_vec();
    if slots.is_empty() || mutator.one_in(16) {
        return mutator.raw(input);
    }
    let at = mutator.rng.usize(..slots.len());
    match mutator.rng.u32(..8) {
        0 => _ = slots.remove(at),
        1 => slots.insert(at, slots[at]),
        _ => {
            let fields = mutator.raw(&slots[at][..72]);
            slots[at].iter_mut().zip(fields).for_each(|(old, new)| *old = new);
        }
    }
    slots.concat()
}
