//! Installs a client program's pinned dependencies into the cache.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::{paths, progress};

pub fn sources(language: &str) -> PathBuf {
    paths::workspace().join("tests/clients").join(language)
}

/// The cache directory of `language`. `install` fills it anew if `runtime` or the file of `pins` has changed.
pub fn installed(
    language: &str,
    runtime: &Path,
    pins: &str,
    install: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let (cache, pins) = (paths::cache()?, sources(language).join(pins));
    let dir = cache.join("clients").join(language);
    let wanted = fs::read_to_string(&pins).with_context(|| format!("cannot read {}", pins.display()))?;
    let wanted = format!("{}\n{wanted}", runtime.display());

    let lock_file = File::create(cache.join(format!("clients-{language}.lock")))?;
    lock_file.lock()?;
    // Written last, so that an interrupted install starts again.
    let receipt = dir.join("installed");
    if fs::read_to_string(&receipt).ok().as_ref() != Some(&wanted) {
        progress::step("Installing", format!("the pinned packages of tests/clients/{language}"));
        if dir.exists() {
            fs::remove_dir_all(&dir)?;
        }
        fs::create_dir_all(&dir)?;
        // By this link a pod finds the runtime, which need not be on the sandbox's PATH.
        symlink(runtime, dir.join("runtime"))?;
        install(&dir)?;
        fs::write(receipt, wanted)?;
    }
    Ok(dir)
}
