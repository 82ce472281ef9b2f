//! The source of the last release, which the `upgrade` scenario starts from.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::CommandExt;
use crate::tools::system;
use crate::{paths, progress};

/// Release 0.1.0.
const COMMIT: &str = "edf6b0c91574379345e08ffadcea33de788b24d8";

/// The name of the source's directory in the cache.
pub fn directory_name() -> String {
    format!("source-{COMMIT:.7}")
}

/// The path of the source, which is taken from git's history the first time. It is built in place, and so only once.
pub fn source() -> Result<PathBuf> {
    let dir = paths::cache()?.join(directory_name());
    let lock_file = fs::File::create(dir.with_extension("lock"))?;
    lock_file.lock()?;
    if !dir.exists() {
        progress::step("Extracting", format!("the last release, commit {COMMIT:.7}"));
        extract(&paths::workspace(), COMMIT, &dir)?;
    }
    Ok(dir)
}

/// Makes `dir` with all the files of `commit`, or not at all.
fn extract(repository: &Path, commit: &str, dir: &Path) -> Result<()> {
    let program = system::require("git", "git")?;
    let git = || {
        let mut git = Command::new(&program);
        git.current_dir(repository);
        git
    };
    git().args(["cat-file", "-e", &format!("{commit}^{{commit}}")]).read().with_context(|| {
        format!(
            "the last release, commit {commit}, is not in {}; use a full clone, or run `git fetch --unshallow`",
            repository.display()
        )
    })?;
    let work = tempfile::tempdir_in(dir.parent().context("the cache has no directory")?)?;
    let (archive, files) = (work.path().join("source.tar"), work.path().join("source"));
    git().args(["archive", "--output"]).arg(&archive).arg(commit).run()?;
    fs::create_dir(&files)?;
    Command::new("tar").current_dir(&files).arg("-xf").arg(archive).run()?;
    Ok(fs::rename(files, dir)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_is_extracted_and_a_missing_one_is_named() -> Result<()> {
        let (repository, cache) = (tempfile::tempdir()?, tempfile::tempdir()?);
        let (repository, dir) = (repository.path(), cache.path().join("source"));
        fs::write(repository.join("file"), "released")?;
        for arguments in
            ["init", "add file", "-c user.name=a -c user.email=a@example.com commit --no-gpg-sign -m a"]
        {
            Command::new("git").current_dir(repository).args(arguments.split(' ')).read()?;
        }
        fs::write(repository.join("file"), "edited")?;

        let error = extract(repository, COMMIT, &dir).unwrap_err().to_string();
        assert!(
            error.contains(COMMIT) && error.contains("git fetch --unshallow") && !dir.exists(),
            "{error}"
        );
        extract(repository, "HEAD", &dir)?;
        assert_eq!(fs::read_to_string(dir.join("file"))?, "released");
        Ok(())
    }
}
