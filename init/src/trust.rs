//! The trust directory: the service-account volume as the operator sees it, with the pod's CA swapped in.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::file;
use crate::options::PodDirectories;

const CA_FILE: &str = "ca.crt";
/// The files that get a link even before they exist.
const USUAL_FILES: [&str; 2] = ["token", "namespace"];

/// Refuses directories with which an install would overwrite the real volume, or expose the agent's key.
pub fn check(directories: &PodDirectories) -> Result<()> {
    cluster_ca(directories)?;
    ensure_apart(directories)
}

/// Fills the trust directory. `authority` comes first in `ca.crt`: some clients read no further.
pub fn publish(directories: &PodDirectories, authority: &[u8], keep_cluster_ca: bool) -> Result<()> {
    let trust = &directories.trust;
    create(trust).with_context(|| format!("cannot create the trust directory {}", trust.display()))?;
    let volume = path::absolute(&directories.service_account)?;
    for name in linked_names(&volume).with_context(|| format!("cannot list {}", volume.display()))? {
        let link = trust.join(&name);
        ensure!(
            link.is_symlink() || !link.exists(),
            "{} would be overwritten; give --trust-dir an empty directory",
            link.display()
        );
        file::link(&link, &volume.join(&name))?;
    }
    let bundle = [authority, &if keep_cluster_ca { cluster_ca(directories)? } else { Vec::new() }].concat();
    file::replace(&trust.join(CA_FILE), &bundle, |file| file.set_permissions(Permissions::from_mode(0o644)))
}

/// Makes `ca.crt` the cluster's again. The directory stays, as containers have it mounted.
pub fn withdraw(directories: &PodDirectories) -> Result<()> {
    // The token's link shows that an install filled this directory, and from which volume.
    match fs::read_link(directories.trust.join("token")) {
        Ok(token) if token.is_absolute() => {
            file::link(&directories.trust.join(CA_FILE), &token.with_file_name(CA_FILE))
        }
        _ => Ok(()),
    }
}

fn cluster_ca(directories: &PodDirectories) -> Result<Vec<u8>> {
    let path = directories.service_account.join(CA_FILE);
    fs::read(&path).with_context(|| {
        format!(
            "cannot read {} (is the service-account volume mounted at --service-account-dir?)",
            path.display()
        )
    })
}

fn ensure_apart(directories: &PodDirectories) -> Result<()> {
    let flags = [
        ("--service-account-dir", resolved(&directories.service_account)?),
        ("--trust-dir", resolved(&directories.trust)?),
        ("--state-dir", resolved(&directories.state)?),
    ];
    for (flag, path) in &flags {
        for (other_flag, other) in flags.iter().filter(|(other_flag, _)| other_flag != flag) {
            ensure!(
                !path.starts_with(other),
                "{flag} {} is within {other_flag} {}; give each a directory of its own",
                path.display(),
                other.display()
            );
        }
    }
    Ok(())
}

/// The path with symlinks followed, as far as it exists.
fn resolved(path: &Path) -> Result<PathBuf> {
    let path = path::absolute(path)?;
    let real =
        path.ancestors().find_map(|base| Some(base.canonicalize().ok()?.join(path.strip_prefix(base).ok()?)));
    Ok(real.unwrap_or(path))
}

fn create(trust: &Path) -> io::Result<()> {
    if trust.is_dir() {
        return Ok(());
    }
    fs::create_dir_all(trust)?;
    fs::set_permissions(trust, Permissions::from_mode(0o755))
}

/// Lists the volume's files other than `ca.crt` (OpenShift adds `service-ca.crt`), without kubelet's hidden ones such
/// as `..data`.
fn linked_names(volume: &Path) -> io::Result<BTreeSet<OsString>> {
    let mut names = BTreeSet::from(USUAL_FILES.map(OsString::from));
    for entry in fs::read_dir(volume)? {
        names.insert(entry?.file_name());
    }
    names.retain(|name| name != CA_FILE && !name.as_encoded_bytes().starts_with(b"."));
    Ok(names)
}
