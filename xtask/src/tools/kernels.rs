//! QEMU, and Debian's kernels for it to boot.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::packages::Apt;
use super::system;
use crate::command::CommandExt;
use crate::{paths, progress};

/// Each kernel series, and the Debian release that has it.
const KERNELS: [(&str, &str); 2] = [("5.10", "bullseye"), ("6.1", "bookworm")];

/// Where the modules are that a guest needs: for its root file system and network card, and for pods' networks.
const MODULES: [&str; 17] = [
    "crypto/crc32c_generic.ko",
    "drivers/net/net_failover.ko",
    "drivers/net/veth.ko",
    "drivers/net/virtio_net.ko",
    "drivers/virtio",
    "fs/9p",
    "fs/fscache",
    "fs/netfs",
    "lib/libcrc32c.ko",
    "net/802",
    "net/9p",
    "net/bridge/bridge.ko",
    "net/core",
    "net/ipv4/netfilter",
    "net/ipv6/netfilter",
    "net/llc",
    "net/netfilter",
];

/// Makes `kernels/SERIES` in the cache, with a `vmlinuz`, and a `root` that has busybox and the modules.
pub fn install() -> Result<()> {
    ensure!(
        cfg!(target_arch = "x86_64"),
        "the guests run this machine's programs, on Debian's amd64 kernels"
    );
    system::require("qemu-system-x86_64", "qemu-system-x86")?;
    let kernels = paths::cache()?.join("kernels");
    let lock_file = File::create(paths::cache()?.join("kernels.lock"))?;
    lock_file.lock()?;
    for (series, suite) in KERNELS.into_iter().filter(|(series, _)| !kernels.join(series).exists()) {
        progress::step("Installing", format!("Linux {series} from Debian {suite}"));
        unpack(suite, &kernels, &kernels.join(series))
            .with_context(|| format!("cannot get Linux {series}; this needs apt with a Debian mirror"))?;
    }
    Ok(())
}

fn unpack(suite: &str, kernels: &Path, destination: &Path) -> Result<()> {
    let apt = Apt::new(suite, kernels)?;
    let package = apt.resolve("linux-image-amd64")?;
    let release = package.trim_start_matches("linux-image-");
    let files = apt.unpack(&[&package, "busybox-static"])?;

    let (guest, modules) = (files.join("guest"), Path::new("lib/modules").join(release).join("kernel"));
    let root = guest.join("root");
    let wanted = MODULES.iter().map(|part| modules.join(part)).chain(["bin/busybox".into()]);
    // What one kernel has as a module, another may lack or have built in.
    for path in wanted.filter(|path| files.join(path).exists()) {
        fs::create_dir_all(root.join(path.parent().context("a module is in no directory")?))?;
        fs::rename(files.join(&path), root.join(&path))?;
    }
    Command::new(root.join("bin/busybox")).args(["depmod", "-b"]).arg(&root).arg(release).read()?;
    fs::rename(files.join(format!("boot/vmlinuz-{release}")), guest.join("vmlinuz"))?;
    Ok(fs::rename(guest, destination)?)
}
