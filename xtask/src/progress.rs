//! Progress lines on stderr, aligned with Cargo's own.

use std::fmt::Display;
use std::io::{IsTerminal, stderr};

/// Announces a step that is about to start: `step("Installing", "etcd 3.5")`.
pub fn step(verb: &str, what: impl Display) {
    if stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none() {
        eprintln!("\x1b[1;36m{verb:>12}\x1b[0m {what}");
    } else {
        eprintln!("{verb:>12} {what}");
    }
}
