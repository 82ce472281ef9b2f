//! The styles of the command line's output, and what makes text fit for it.

use anstyle::{AnsiColor, Style};

/// The style of errors and failures.
pub const BAD: Style = AnsiColor::Red.on_default().bold();
/// The style of warnings, and of states that need attention.
pub const WARNING: Style = AnsiColor::Yellow.on_default().bold();
/// The style of success.
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
/// The style of headings and names.
pub const STRONG: Style = Style::new().bold();

/// A number with its noun, as in `1 error` and `2 errors`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Replaces control characters, so that text from the cluster cannot drive the terminal.
pub fn sanitize(text: &str) -> String {
    text.replace(char::is_control, "?")
}
