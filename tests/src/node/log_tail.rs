//! Formats the ends of logs for a failure report.

use std::fs;
use std::path::Path;

/// The last `lines` of `file`, under a heading.
pub(super) fn tail(title: &str, file: &Path, lines: usize) -> String {
    section(title, &String::from_utf8_lossy(&fs::read(file).unwrap_or_default()), lines)
}

/// The last `lines` of `text`, under a heading.
pub(super) fn section(title: &str, text: &str, lines: usize) -> String {
    let last = text.lines().skip(text.lines().count().saturating_sub(lines));
    format!("\n---- {title}\n{}", last.map(|line| format!("{line:.400}\n")).collect::<String>())
}
