//! Builds and checks what is not Rust: the client programs in `tests/clients`, and the example operator.
//!
//! Each language installs its pinned dependencies under `clients/` in the cache, where
//! `tests/src/operator/library.rs` expects them.

mod dependencies;
pub mod go;
pub mod java;
pub mod node;
pub mod python;
mod toolchain;

use anyhow::Result;

/// The scenario that runs the Python, Node and Java programs.
pub const SCENARIO: &str = "clients";

/// Gets ready for [`SCENARIO`].
pub fn prepare_scenario() -> Result<()> {
    python::prepare()?;
    node::prepare()?;
    java::prepare()?;
    Ok(())
}
