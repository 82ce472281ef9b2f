//! Encodes one breaker as a record of the state file, and reads the fields of a record.

use crate::breaker::digest::digest;
use crate::breaker::state::bucket_breaker::{BreakerPhase, BucketBreaker};
use crate::breaker::state::object_table::ObjectBreaker;
use crate::breaker::state::rule_state::{BreakerIndex, RuleSettings, RuleState};
use crate::breaker::state::token_bucket::TokenBucket;
use crate::breaker::time::EpochTime;

pub(super) const RECORD_BYTES: usize = 256;
pub(super) const CHECKED_BYTES: usize = RECORD_BYTES - 8;

// The first byte of a record says what kind it is.
pub(super) const FREE: u8 = 0;
pub(super) const RULE: u8 = 1;
pub(super) const OBJECT: u8 = 2;

/// One record of the state file, ready to be written in place.
#[derive(Debug)]
pub struct StateFileRecord {
    /// The record's offset in the file.
    pub offset: u64,
    /// The record's bytes, with their checksum.
    pub bytes: Vec<u8>,
}

impl RuleState {
    /// The rule's breakers in the order of the file. Its own is last, so that a reset is not saved before all that it
    /// closes.
    pub(super) fn breaker_indexes(&self) -> impl Iterator<Item = BreakerIndex> {
        (0..self.object_records()).map(BreakerIndex::Object).chain([BreakerIndex::Rule])
    }

    /// Encodes the breaker at `index`. `id` is the key of this state.
    pub(crate) fn record(&self, id: u64, index: BreakerIndex) -> StateFileRecord {
        let BreakerIndex::Object(position) = index else {
            let RuleSettings { rate, audit, reset } = self.settings;
            let mut bytes = breaker_fields(RULE, id, &self.breaker);
            bytes.extend([rate.burst, rate.limit].map(u32::to_le_bytes).as_flattened());
            bytes.extend(rate.interval.to_le_bytes());
            bytes.extend([u8::from(audit), u8::from(reset.is_some())]);
            bytes.extend(reset.unwrap_or_default().to_le_bytes());
            bytes.push(self.cluster.stored().len() as u8);
            bytes.extend(self.cluster.stored().as_bytes());
            bytes.extend(self.backlog.tokens.to_le_bytes());
            bytes.extend(nanos(self.backlog.until));
            return seal(self.first_record + self.object_records(), bytes);
        };
        let mut bytes = vec![FREE];
        if let Some(ObjectBreaker { object, breaker, .. }) =
            self.objects.as_ref().and_then(|it| it.at(position))
        {
            bytes = breaker_fields(OBJECT, object.key, breaker);
            bytes.push(object.label.len() as u8);
            bytes.extend(object.label.as_bytes());
        }
        seal(self.first_record + position, bytes)
    }
}

fn breaker_fields(kind: u8, key: u64, breaker: &BucketBreaker) -> Vec<u8> {
    let (state, since) = match breaker.state {
        BreakerPhase::Closed => (0, EpochTime::ZERO),
        BreakerPhase::Open { since } => (1, since),
        BreakerPhase::Lost { since } => (2, since),
    };
    let TokenBucket { credit, at } = breaker.bucket;
    let mut bytes = Vec::with_capacity(RECORD_BYTES);
    for field in [&[kind][..], &key.to_le_bytes(), &credit.to_le_bytes(), &nanos(at), &[state], &nanos(since)]
    {
        bytes.extend_from_slice(field);
    }
    bytes
}

pub(super) fn nanos(time: EpochTime) -> [u8; 8] {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX).to_le_bytes()
}

/// Pads the record at `index`, and appends its checksum.
pub(super) fn seal(index: usize, mut bytes: Vec<u8>) -> StateFileRecord {
    bytes.resize(CHECKED_BYTES, 0);
    bytes.extend(checksum(index, &bytes));
    StateFileRecord { offset: (index * RECORD_BYTES) as u64, bytes }
}

/// The checksum covers the record's position too, so that a sound record in the wrong place is noticed.
pub(super) fn checksum(index: usize, content: &[u8]) -> [u8; 8] {
    digest(&[&(index as u64).to_le_bytes(), content]).to_le_bytes()
}

/// Reads the fields of one record in order.
pub(super) struct RecordReader<'a>(pub &'a [u8]);

impl RecordReader<'_> {
    pub(super) fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    pub(super) fn u64(&mut self) -> Option<u64> {
        self.take().map(u64::from_le_bytes)
    }

    pub(super) fn text(&mut self) -> Option<String> {
        let [length] = self.take()?;
        Some(str::from_utf8(self.0.split_off(..length.into())?).ok()?.to_owned())
    }

    pub(super) fn time(&mut self) -> Option<EpochTime> {
        self.u64().map(EpochTime::from_nanos)
    }

    pub(super) fn breaker(&mut self) -> Option<BucketBreaker> {
        let bucket = TokenBucket { credit: u128::from_le_bytes(self.take()?), at: self.time()? };
        let state = match (self.take()?, self.time()?) {
            ([0], _) => BreakerPhase::Closed,
            ([1], since) => BreakerPhase::Open { since },
            ([2], since) => BreakerPhase::Lost { since },
            _ => return None,
        };
        Some(BucketBreaker { bucket, state })
    }
}
