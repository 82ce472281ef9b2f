//! `cargo xtask imports`: checks that no module imports in a cycle. Cargo already sees to that between crates.

mod cycles;
mod modules;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::{Result, ensure};

use self::modules::CrateModules;
use crate::build;

pub fn check() -> Result<()> {
    let mut found = Vec::new();
    for target in build::targets()?.iter().filter(|it| ["lib", "bin"].contains(&it.kind.as_str())) {
        found.extend(cycles_in(&target.root)?.iter().map(|line| format!("  {}: {line}", target.name)));
    }
    ensure!(
        found.is_empty(),
        "modules import in a cycle; move what both sides need into a module of its own:\n{}",
        found.join("\n")
    );
    Ok(())
}

fn cycles_in(root: &Path) -> Result<Vec<String>> {
    Ok(cycles::find(&CrateModules::read(root)?.uses()))
}
