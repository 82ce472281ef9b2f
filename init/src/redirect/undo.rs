//! Rolls a redirect back when it could not be completed.

use anyhow::{Result, bail};

/// Passes on `result`; if that is a failure, runs `undo` first.
pub fn or_undo(result: Result<()>, undo: impl FnOnce() -> Result<()>) -> Result<()> {
    let Err(error) = result else { return Ok(()) };
    match undo() {
        Ok(()) => Err(error),
        Err(stuck) => bail!("{error:#}; undoing the redirect failed too, so recreate the pod: {stuck:#}"),
    }
}
