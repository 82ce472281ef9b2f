//! The format of the state file. docs/circuit-breakers.md describes it.
//!
//! Every breaker has a slot of its own, with its own checksum, and no slot straddles a page. So a charge
//! is one write in place, which a dying process either makes or does not.

use super::account::{Account, Slot, Terms};
use super::backlog::Backlog;
use super::breaker::{Breaker, State};
use super::bucket::{Bucket, Rate};
use super::objects::{Entry, Object, TRACKED_OBJECTS, Table};
use super::{Ledger, Time, digest};

const MAGIC: [u8; 16] = *b"ctrlmesh-breaker";
const VERSION: u32 = 1;
const SLOT_BYTES: usize = 256;
const CHECKED_BYTES: usize = SLOT_BYTES - 8;

const FREE: u8 = 0;
const RULE: u8 = 1;
const OBJECT: u8 = 2;

/// One slot of the state file.
#[derive(Debug)]
pub struct Record {
    /// Where it goes.
    pub offset: u64,
    /// What goes there.
    pub bytes: Vec<u8>,
}

/// Equal for two files that have the same rules in the same slots.
#[derive(Debug, PartialEq, Eq)]
pub struct Layout(Vec<(u64, bool)>);

/// The start of a machine's uptime, from which [`Time`] is counted on without regard to the wall clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Boot {
    id: u64,
    /// When the uptime was zero.
    pub time: Time,
}

impl Boot {
    /// The boot with the kernel's `id`, which by the wall clock was at `time`.
    pub fn new(id: &str, time: Time) -> Self {
        Self { id: digest(&[id.as_bytes()]), time }
    }

    /// Keeps the stored time if this is still the same boot, so that setting the clock changes nothing.
    pub fn resume(self, stored: Self) -> Self {
        if stored.id == self.id { stored } else { self }
    }
}

/// Why a state file cannot be trusted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    /// It does not start as a state file does.
    #[error("it has no header")]
    NoHeader,
    /// Another release wrote it.
    #[error("it has format version {0}, and this agent reads version {VERSION}")]
    Version(u32),
    /// Part of it is missing, or something was added.
    #[error("it is not as long as its header says")]
    Length,
    /// A slot does not match its checksum, or makes no sense.
    #[error("slot {0} is corrupt")]
    Slot(usize),
}

impl Ledger {
    /// The whole state file.
    pub fn encode(&self, boot: Boot) -> Vec<u8> {
        let slots = 1 + self.accounts.values().map(|account| account.slots().count() as u64).sum::<u64>();
        let header = [
            &MAGIC[..],
            &VERSION.to_le_bytes(),
            &slots.to_le_bytes(),
            &boot.id.to_le_bytes(),
            &nanos(boot.time),
        ];
        let mut file = seal(0, header.concat()).bytes;
        for (id, account) in &self.accounts {
            account.slots().for_each(|slot| file.extend(account.record(*id, slot).bytes));
        }
        file
    }

    /// Reads what [`Self::encode`] and any number of [`Record`]s made.
    pub fn decode(file: &[u8]) -> Result<(Self, Boot), Damage> {
        let mut start = Reader(file.strip_prefix(&MAGIC).ok_or(Damage::NoHeader)?);
        let version = start.take().map(u32::from_le_bytes).ok_or(Damage::NoHeader)?;
        if version != VERSION {
            return Err(Damage::Version(version));
        }
        let (slots, id, time) =
            (|| Some((start.u64()?, start.u64()?, start.time()?)))().ok_or(Damage::Length)?;
        if slots.checked_mul(SLOT_BYTES as u64) != Some(file.len() as u64) {
            return Err(Damage::Length);
        }
        let (mut ledger, mut objects) = (Self::default(), Vec::new());
        for (index, slot) in file.chunks_exact(SLOT_BYTES).enumerate() {
            let (content, sum) = slot.split_at(CHECKED_BYTES);
            let is_sound = sum == checksum(index, content)
                && (index == 0 || ledger.restore(Reader(content), &mut objects).is_some());
            if !is_sound {
                return Err(Damage::Slot(index));
            }
        }
        ledger.assign_slots();
        if objects.is_empty() { Ok((ledger, Boot { id, time })) } else { Err(Damage::Length) }
    }

    /// What the slots of its file stand for.
    pub fn layout(&self) -> Layout {
        Layout(self.accounts.iter().map(|(id, account)| (*id, account.objects.is_some())).collect())
    }

    pub(super) fn assign_slots(&mut self) {
        let mut next = 1;
        for account in self.accounts.values_mut() {
            account.first_slot = next;
            next += account.object_slots() + 1;
        }
    }

    /// Reads one slot. `objects` gathers those of the rule whose own slot is still to come.
    fn restore(&mut self, mut slot: Reader<'_>, objects: &mut Vec<Option<Entry>>) -> Option<()> {
        let [kind] = slot.take()?;
        if kind == FREE {
            objects.push(None);
            return Some(());
        }
        let (key, breaker) = (slot.u64()?, slot.breaker()?);
        if kind == OBJECT {
            objects.push(Some(Entry::new(Object { key, label: slot.text()? }, breaker)));
            return Some(());
        }
        let (burst, limit) = (u32::from_le_bytes(slot.take()?), u32::from_le_bytes(slot.take()?));
        let rate = Rate { burst, limit, interval: slot.u64().filter(|it| *it > 0)? };
        let ([audit, has_reset], reset) = (slot.take()?, slot.u64()?);
        let terms = Terms { rate, audit: audit != 0, reset: (has_reset != 0).then_some(reset) };
        let table = match (kind, objects.len()) {
            (RULE, 0) => None,
            (RULE, TRACKED_OBJECTS) => Some(Table::restore(std::mem::take(objects))),
            _ => return None,
        };
        let cluster = slot.text()?;
        // A file from before backlogs has zeros here.
        let backlog = Backlog { tokens: u32::from_le_bytes(slot.take()?), until: slot.time()? };
        let account = Account { cluster, backlog, ..Account::new(terms, breaker, table) };
        self.accounts.insert(key, account).is_none().then_some(())
    }
}

impl Account {
    fn object_slots(&self) -> usize {
        if self.objects.is_some() { TRACKED_OBJECTS } else { 0 }
    }

    /// The rule's own slot is last, so that a reset is not on record before all that it closes.
    fn slots(&self) -> impl Iterator<Item = Slot> {
        (0..self.object_slots()).map(Slot::Object).chain([Slot::Rule])
    }

    pub(super) fn record(&self, id: u64, slot: Slot) -> Record {
        let Slot::Object(position) = slot else {
            let Terms { rate, audit, reset } = self.terms;
            let mut bytes = breaker_fields(RULE, id, &self.breaker);
            bytes.extend([rate.burst, rate.limit].map(u32::to_le_bytes).as_flattened());
            bytes.extend(rate.interval.to_le_bytes());
            bytes.extend([u8::from(audit), u8::from(reset.is_some())]);
            bytes.extend(reset.unwrap_or_default().to_le_bytes());
            bytes.push(self.cluster.len() as u8);
            bytes.extend(self.cluster.as_bytes());
            bytes.extend(self.backlog.tokens.to_le_bytes());
            bytes.extend(nanos(self.backlog.until));
            return seal(self.first_slot + self.object_slots(), bytes);
        };
        let mut bytes = vec![FREE];
        if let Some(Entry { object, breaker, .. }) = self.objects.as_ref().and_then(|it| it.at(position)) {
            bytes = breaker_fields(OBJECT, object.key, breaker);
            bytes.push(object.label.len() as u8);
            bytes.extend(object.label.as_bytes());
        }
        seal(self.first_slot + position, bytes)
    }
}

fn breaker_fields(kind: u8, key: u64, breaker: &Breaker) -> Vec<u8> {
    let (state, since) = match breaker.state {
        State::Closed => (0, Time::ZERO),
        State::Open { since } => (1, since),
        State::Lost { since } => (2, since),
    };
    let Bucket { credit, at } = breaker.bucket;
    let mut bytes = Vec::with_capacity(SLOT_BYTES);
    for field in [&[kind][..], &key.to_le_bytes(), &credit.to_le_bytes(), &nanos(at), &[state], &nanos(since)]
    {
        bytes.extend_from_slice(field);
    }
    bytes
}

fn nanos(time: Time) -> [u8; 8] {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX).to_le_bytes()
}

fn seal(index: usize, mut bytes: Vec<u8>) -> Record {
    bytes.resize(CHECKED_BYTES, 0);
    bytes.extend(checksum(index, &bytes));
    Record { offset: (index * SLOT_BYTES) as u64, bytes }
}

/// Covers the slot's position too, so that a sound slot in the wrong place is noticed.
fn checksum(index: usize, content: &[u8]) -> [u8; 8] {
    digest(&[&(index as u64).to_le_bytes(), content]).to_le_bytes()
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    fn u64(&mut self) -> Option<u64> {
        self.take().map(u64::from_le_bytes)
    }

    fn text(&mut self) -> Option<String> {
        let [length] = self.take()?;
        Some(str::from_utf8(self.0.split_off(..length.into())?).ok()?.to_owned())
    }

    fn time(&mut self) -> Option<Time> {
        self.u64().map(Time::from_nanos)
    }

    fn breaker(&mut self) -> Option<Breaker> {
        let bucket = Bucket { credit: u128::from_le_bytes(self.take()?), at: self.time()? };
        let state = match (self.take()?, self.time()?) {
            ([0], _) => State::Closed,
            ([1], since) => State::Open { since },
            ([2], since) => State::Lost { since },
            _ => return None,
        };
        Some(Breaker { bucket, state })
    }
}
