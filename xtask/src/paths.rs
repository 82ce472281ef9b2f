//! Where the checkout, the tool cache and the machine's programs are.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use nix::unistd::{AccessFlags, access};

/// The root of the checkout.
pub fn workspace() -> PathBuf {
    // `cargo run` sets this too, and is right even when the target directory came from another checkout.
    let xtask = env::var_os("CARGO_MANIFEST_DIR").map_or(env!("CARGO_MANIFEST_DIR").into(), PathBuf::from);
    xtask.parent().map(Path::to_owned).unwrap_or(xtask)
}

/// The directory that keeps installed tools between runs, created if need be.
pub fn cache() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = variable("CTRLMESH_CACHE")
        .or_else(|| Some(variable("HOME")?.join(".cache/ctrlmesh")))
        .context("no place to keep tools: set CTRLMESH_CACHE or HOME")?;
    fs::create_dir_all(&cache).and_then(|()| cache.canonicalize()).with_context(|| {
        format!("cannot create {}; set CTRLMESH_CACHE to a writable directory", cache.display())
    })
}

/// `PATH`, and the directories of root's programs, which a user's often lacks.
pub fn search_path() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).chain(["/usr/local/sbin", "/usr/sbin", "/sbin"].map(PathBuf::from)).collect()
}

/// The first `program` on the [`search_path`].
pub fn find_program(program: &str) -> Option<PathBuf> {
    let mut candidates = search_path().into_iter().map(|dir| dir.join(program));
    candidates.find(|path| path.is_file() && access(path, AccessFlags::X_OK).is_ok())
}
