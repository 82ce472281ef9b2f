//! A shadow's writes, one for each object and kind, in bounded memory.

use std::collections::{BTreeMap, HashSet};

use super::diff::{FieldChange, MAX_FIELDS, digest};
use super::recording::{RecordedWrite, WriteKind, WrittenObjectKey};

/// How much memory the writes may take. Later ones are only counted, up to [`MAX_CUT`].
const MAX_WRITE_BYTES: usize = 24 << 20;
const MAX_CUT: usize = 200_000;
/// What the allocator takes for a string besides its text.
const STRING_OVERHEAD: usize = 16;

#[derive(Debug, Default)]
pub(super) struct WriteTable {
    /// Each write, with the subresource for which it was refused.
    writes: BTreeMap<(WrittenObjectKey, WriteKind), (RecordedWrite, String)>,
    bytes: usize,
    /// Digests of the keys of the writes that there was no memory for.
    cut: HashSet<u64>,
}

impl WriteTable {
    pub fn writes(&self) -> impl ExactSizeIterator<Item = &RecordedWrite> {
        self.writes.values().map(|(write, _)| write)
    }

    /// How many writes there was no memory for.
    pub fn cut(&self) -> usize {
        self.cut.len()
    }

    /// Forgets the fields of `object` that were part of a status from `writer`, and a refusal of that.
    pub fn withdraw_status(&mut self, object: WrittenObjectKey, writer: u64) {
        let key = (object, WriteKind::Change);
        let Some((mut write, refused_for)) = self.writes.remove(&key) else { return };
        self.bytes -= size(&write);
        write.fields.retain(|field| field.status_writer != Some(writer));
        write.refusal.take_if(|_| refused_for == "status");
        if !write.fields.is_empty() || write.refusal.is_some() {
            self.bytes += size(&write);
            self.writes.insert(key, (write, refused_for));
        }
    }

    /// Joins `write` to the earlier ones to its object. Returns whether it has a field or an object that is new.
    pub fn add(&mut self, mut write: RecordedWrite, subresource: &str) -> bool {
        let key = (write.object.clone(), write.kind);
        let (earlier, mut refused_for) = self.writes.remove(&key).unzip();
        let (earlier_bytes, earlier_fields) = earlier.as_ref().map(|it| (size(it), it.fields.len())).unzip();
        if let Some(earlier) = earlier.clone() {
            // A write that passes on a later try would be applied. One to another subresource says nothing of that.
            if write.refusal.is_none() && refused_for.as_deref() != Some(subresource) {
                write.refusal = earlier.refusal;
            } else {
                refused_for = None;
            }
            let fields = earlier.fields.into_iter().chain(write.fields).map(|it| (it.path.clone(), it));
            write.fields = fields.collect::<BTreeMap<_, _>>().into_values().collect();
            write.pods = write.pods.max(earlier.pods);
        }
        write.fields.shrink_to_fit();
        let is_new = earlier_fields.is_none_or(|count| write.fields.len() > count);
        let bytes = self.bytes - earlier_bytes.unwrap_or_default() + size(&write);
        let refused_for = refused_for.unwrap_or_else(|| subresource.to_owned());
        if bytes <= MAX_WRITE_BYTES && write.fields.len() <= 2 * MAX_FIELDS {
            self.bytes = bytes;
            self.writes.insert(key, (write, refused_for));
            return is_new;
        }
        let is_first_cut = self.cut.len() >= MAX_CUT || self.cut.insert(digest(&key));
        self.writes.extend(earlier.map(|earlier| (key, (earlier, refused_for))));
        is_first_cut
    }
}

/// About how much memory `write` takes in the table. A B-tree's nodes may be half empty.
fn size(write: &RecordedWrite) -> usize {
    let text = |text: &String| text.len() + STRING_OVERHEAD;
    let of_field = |field: &FieldChange| {
        let texts = [
            Some(&field.path),
            field.before.as_ref(),
            field.after.as_ref().map(|it| &it.shown),
            field.excerpt.as_ref(),
        ];
        size_of::<FieldChange>() + texts.into_iter().flatten().map(text).sum::<usize>()
    };
    let WrittenObjectKey { resource, namespace, name, .. } = &write.object;
    2 * (size_of::<(WrittenObjectKey, RecordedWrite, String)>()
        + text(resource)
        + text(namespace)
        + text(name))
        + write.refusal.iter().map(|it| text(&it.message)).sum::<usize>()
        + write.fields.iter().map(of_field).sum::<usize>()
}
