//! Volumes, laid out and updated as kubelet does.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};

use crate::sandbox::unique;

/// Creates an emptyDir.
pub(crate) fn empty_dir(dir: &Path) -> Result<()> {
    fs::create_dir(dir)?;
    Ok(fs::set_permissions(dir, fs::Permissions::from_mode(0o777))?)
}

/// Creates or updates a projected volume: each file is a link into `..data`, a link that is swapped in one step.
pub(crate) fn project(dir: &Path, files: &[(&str, &[u8])]) -> Result<()> {
    let write = || {
        let (data, previous) = (dir.join("..data"), fs::read_link(dir.join("..data")));
        let version = unique("..version");
        fs::create_dir_all(dir.join(&version))?;
        files.iter().try_for_each(|(name, content)| fs::write(dir.join(&version).join(name), content))?;
        symlink(&version, dir.join("..data_tmp"))?;
        fs::rename(dir.join("..data_tmp"), data)?;
        for (name, _) in files.iter().filter(|(name, _)| !dir.join(name).exists()) {
            symlink(Path::new("..data").join(name), dir.join(name))?;
        }
        previous.map_or(Ok(()), |previous| fs::remove_dir_all(dir.join(previous)))
    };
    write().with_context(|| format!("cannot write the volume {}", dir.display()))
}
