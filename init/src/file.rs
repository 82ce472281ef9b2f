//! File operations that a reader, or a crash, never sees half done.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// Makes `path` a file that holds `bytes`, in one step, unless it already is one.
/// The new file is private to its owner until `set_access` says otherwise.
pub fn replace(path: &Path, bytes: &[u8], set_access: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
    if !path.is_symlink() && fs::read(path).is_ok_and(|current| current == bytes) {
        return Ok(());
    }
    let write = || {
        let mut file = NamedTempFile::new_in(path.with_file_name("."))?;
        file.write_all(bytes)?;
        set_access(file.as_file())?;
        file.as_file().sync_all()?;
        file.persist(path).map_err(|failure| failure.error)
    };
    write().map(drop).with_context(|| format!("cannot write {}", path.display()))
}

/// Makes `path` a symlink to `target`, in one step, unless it already is one.
pub fn link(path: &Path, target: &Path) -> Result<()> {
    if fs::read_link(path).is_ok_and(|current| current == target) {
        return Ok(());
    }
    tempfile::Builder::new()
        .make_in(path.with_file_name("."), |temporary| symlink(target, temporary))
        .and_then(|link| link.persist(path).map_err(|failure| failure.error))
        .with_context(|| format!("cannot link {} to {}", path.display(), target.display()))
}

/// Turns "not found" into `None`.
pub fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
