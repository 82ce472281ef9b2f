//! Filters a YAML list. Each top-level key and each item starts in the first column, and nothing else does.

use super::keys::{EntryKind, ListKey, SeenListKeys};
use crate::filter::buffer::check_size;
use crate::filter::error::{FilterError, Result};
use crate::filter::parser::{FilterContext, ReplyParser};
use crate::scan::yaml::{YamlSyntax, ends_line, indentation, next_possible_line_end};
use crate::scan::{DocumentSyntax, take, write_edited};

const DASH: &[u8] = b"- ";

/// The parser for a YAML list or Table. It reads one block, which is a top-level key or an item, at a time.
#[derive(Default)]
pub struct YamlListParser {
    seen_keys: SeenListKeys,
    /// The whole lines of the key or item under way.
    block: Vec<u8>,
    /// The line under way.
    line: Vec<u8>,
    array: Option<OpenYamlArray>,
}

/// The `items` or `rows` array that is being read.
struct OpenYamlArray {
    entries: EntryKind,
    /// The line with its key, until an entry is kept. If none is, that line needs a `[]`.
    unwritten: Option<Vec<u8>>,
}

impl YamlListParser {
    fn end_block(&mut self, context: &mut FilterContext, out: &mut Vec<u8>) -> Result<()> {
        match (self.block.starts_with(DASH), &mut self.array) {
            (true, Some(array)) => {
                if let Some(edits) =
                    array.entries.decide::<YamlSyntax>(&self.block, DASH.len(), &mut context.decider)?
                {
                    out.extend(array.unwritten.take().into_iter().flatten());
                    write_edited(&self.block, edits, out);
                }
            }
            (true, None) => out.extend_from_slice(&self.block),
            (false, _) => self.member(out)?,
        }
        self.block.clear();
        Ok(())
    }

    fn member(&mut self, out: &mut Vec<u8>) -> Result<()> {
        self.end_array(out);
        let member =
            YamlSyntax::members(&self.block, 0)?.next().ok_or(FilterError::Malformed("a YAML list"))??;
        let (key, at) = (ListKey::of(&member.key), member.value);
        match (key, self.block.get(at..).unwrap_or_default()) {
            (ListKey::Entries(entries), b"" | b"[]\n") => {
                self.seen_keys.has_entries = true;
                let unwritten = Some([&*member.key, b":\n"].concat());
                self.array = Some(OpenYamlArray { entries, unwritten });
            }
            _ => {
                self.seen_keys.note::<YamlSyntax>(key, &mut self.block, at)?;
                out.extend_from_slice(&self.block);
            }
        }
        Ok(())
    }

    fn end_array(&mut self, out: &mut Vec<u8>) {
        if let Some(key) = self.array.take().and_then(|array| array.unwritten) {
            out.extend_from_slice(key.trim_ascii_end());
            out.extend_from_slice(b" []\n");
        }
    }
}

impl ReplyParser for YamlListParser {
    fn step(&mut self, input: &mut &[u8], context: &mut FilterContext, out: &mut Vec<u8>) -> Result<()> {
        let piece = take(input, next_possible_line_end(input).unwrap_or(input.len()));
        check_size(self.line.len() + piece.len())?;
        self.line.extend_from_slice(piece);
        if !ends_line(&self.line) {
            return Ok(());
        }
        if indentation(&self.line) == Some(0) && !self.block.is_empty() {
            self.end_block(context, out)?;
        }
        check_size(self.block.len() + self.line.len())?;
        self.block.append(&mut self.line);
        Ok(())
    }

    fn finish(&mut self, context: &mut FilterContext, out: &mut Vec<u8>) -> Result<Vec<u8>> {
        let lacks_value =
            self.block.strip_suffix(b":\n").is_some_and(|key| key.iter().all(u8::is_ascii_alphabetic));
        // If the very last block looks malformed or nameless, the reply was cut off inside it.
        let ends_well = self.line.is_empty() && !lacks_value && self.end_block(context, out).is_ok();
        if !ends_well || !self.seen_keys.has_metadata || self.seen_keys.check().is_err() {
            return Err(FilterError::Truncated);
        }
        self.end_array(out);
        Ok(Vec::new())
    }
}
