//! Encodes and decodes the state file as a whole: its header, and then every record.

use super::boot::MachineBoot;
use super::record::{CHECKED_BYTES, FREE, OBJECT, RECORD_BYTES, RULE, RecordReader, checksum, nanos, seal};
use crate::breaker::cost::{ObjectKey, TRACKED_OBJECTS};
use crate::breaker::rules::BucketRate;
use crate::breaker::state::backlog::BacklogTokens;
use crate::breaker::state::breaker_states::BreakerStates;
use crate::breaker::state::object_table::{ObjectBreaker, ObjectBreakerTable};
use crate::breaker::state::rule_state::{RuleSettings, RuleState};

const MAGIC: [u8; 16] = *b"ctrlmesh-breaker";
const VERSION: u32 = 1;

/// Which rules a state file holds, in order. Two files with equal layouts have each record at the same offset.
#[derive(Debug, PartialEq, Eq)]
pub struct StateFileLayout(Vec<(u64, bool)>);

/// Why a state file cannot be trusted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StateFileError {
    /// The file does not start with the magic bytes and a version.
    #[error("it has no header")]
    NoHeader,
    /// A release with another format wrote the file.
    #[error("it has format version {0}, and this agent reads version {VERSION}")]
    Version(u32),
    /// Part of the file is missing, or something was added.
    #[error("it is not as long as its header says")]
    Length,
    /// The record with this index does not match its checksum, or makes no sense.
    #[error("slot {0} is corrupt")]
    Corrupt(usize),
}

impl BreakerStates {
    /// Encodes the whole state file.
    pub fn encode(&self, boot: MachineBoot) -> Vec<u8> {
        let records =
            1 + self.rule_states.values().map(|state| state.breaker_indexes().count() as u64).sum::<u64>();
        let header = [
            &MAGIC[..],
            &VERSION.to_le_bytes(),
            &records.to_le_bytes(),
            &boot.id.to_le_bytes(),
            &nanos(boot.time),
        ];
        let mut file = seal(0, header.concat()).bytes;
        for (id, state) in &self.rule_states {
            state.breaker_indexes().for_each(|index| file.extend(state.record(*id, index).bytes));
        }
        file
    }

    /// Reads what [`Self::encode`] and any number of [`StateFileRecord`](super::Record)s made.
    pub fn decode(file: &[u8]) -> Result<(Self, MachineBoot), StateFileError> {
        let mut start = RecordReader(file.strip_prefix(&MAGIC).ok_or(StateFileError::NoHeader)?);
        let version = start.take().map(u32::from_le_bytes).ok_or(StateFileError::NoHeader)?;
        if version != VERSION {
            return Err(StateFileError::Version(version));
        }
        let (records, id, time) =
            (|| Some((start.u64()?, start.u64()?, start.time()?)))().ok_or(StateFileError::Length)?;
        if records.checked_mul(RECORD_BYTES as u64) != Some(file.len() as u64) {
            return Err(StateFileError::Length);
        }
        let (mut states, mut objects) = (Self::default(), Vec::new());
        for (index, record) in file.chunks_exact(RECORD_BYTES).enumerate() {
            let (content, sum) = record.split_at(CHECKED_BYTES);
            let is_sound = sum == checksum(index, content)
                && (index == 0 || states.restore(RecordReader(content), &mut objects).is_some());
            if !is_sound {
                return Err(StateFileError::Corrupt(index));
            }
        }
        states.assign_records();
        if objects.is_empty() { Ok((states, MachineBoot { id, time })) } else { Err(StateFileError::Length) }
    }

    /// The layout that the state file of these rules has.
    pub fn layout(&self) -> StateFileLayout {
        StateFileLayout(self.rule_states.iter().map(|(id, state)| (*id, state.objects.is_some())).collect())
    }

    /// Reads one record. `objects` gathers the object records of the rule whose own record is still to come.
    fn restore(
        &mut self,
        mut record: RecordReader<'_>,
        objects: &mut Vec<Option<ObjectBreaker>>,
    ) -> Option<()> {
        let [kind] = record.take()?;
        if kind == FREE {
            objects.push(None);
            return Some(());
        }
        let (key, breaker) = (record.u64()?, record.breaker()?);
        if kind == OBJECT {
            objects.push(Some(ObjectBreaker::new(ObjectKey { key, label: record.text()? }, breaker)));
            return Some(());
        }
        let (burst, limit) = (u32::from_le_bytes(record.take()?), u32::from_le_bytes(record.take()?));
        let rate = BucketRate { burst, limit, interval: record.u64().filter(|it| *it > 0)? };
        let ([audit, has_reset], reset) = (record.take()?, record.u64()?);
        let settings = RuleSettings { rate, audit: audit != 0, reset: (has_reset != 0).then_some(reset) };
        let table = match (kind, objects.len()) {
            (RULE, 0) => None,
            (RULE, TRACKED_OBJECTS) => Some(ObjectBreakerTable::restore(std::mem::take(objects))),
            _ => return None,
        };
        let cluster = record.text()?.into();
        // A file from before backlogs has zeros here.
        let backlog = BacklogTokens { tokens: u32::from_le_bytes(record.take()?), until: record.time()? };
        let state = RuleState { cluster, backlog, ..RuleState::new(settings, breaker, table) };
        self.rule_states.insert(key, state).is_none().then_some(())
    }
}
