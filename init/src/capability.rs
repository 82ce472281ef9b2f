//! Names a missing capability before the kernel answers with a bare "permission denied".

use std::fs;

use anyhow::{Context, Result, ensure};

/// A Linux capability: its name in a `securityContext`, and its number.
#[derive(Clone, Copy)]
pub struct Capability(&'static str, u8);

pub const CHOWN: Capability = Capability("CHOWN", 0);
pub const DAC_OVERRIDE: Capability = Capability("DAC_OVERRIDE", 1);
pub const NET_ADMIN: Capability = Capability("NET_ADMIN", 12);
pub const NET_RAW: Capability = Capability("NET_RAW", 13);
pub const SYS_ADMIN: Capability = Capability("SYS_ADMIN", 21);
pub const SYS_RESOURCE: Capability = Capability("SYS_RESOURCE", 24);
pub const BPF: Capability = Capability("BPF", 39);

/// Fails, naming each one that is missing, unless the calling thread has all of `needed`.
pub fn require(needed: &[Capability]) -> Result<()> {
    const STATUS: &str = "/proc/thread-self/status";
    let status = fs::read_to_string(STATUS).with_context(|| format!("cannot read {STATUS}"))?;
    let effective = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok())
        .with_context(|| format!("{STATUS} lists no capabilities"))?;
    let missing = missing(effective, needed);
    ensure!(
        missing.is_empty(),
        "missing CAP_{}: run as root, with {} in securityContext.capabilities.add",
        missing.join(" and CAP_"),
        missing.join(" and ")
    );
    Ok(())
}

fn missing(mut effective: u64, needed: &[Capability]) -> Vec<&'static str> {
    // The kernel accepts SYS_ADMIN wherever it asks for BPF, which older runtimes cannot grant.
    if effective & (1 << SYS_ADMIN.1) != 0 {
        effective |= 1 << BPF.1;
    }
    needed.iter().filter(|needed| effective & (1 << needed.1) == 0).map(|needed| needed.0).collect()
}
