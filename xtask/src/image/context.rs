//! The files that a builder is sent.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

/// The files under `root` that its `.dockerignore` does not name, in order.
pub fn files(root: &Path) -> Result<Vec<PathBuf>> {
    let patterns = fs::read_to_string(root.join(".dockerignore")).unwrap_or_default();
    let patterns: Vec<_> =
        patterns.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    for pattern in &patterns {
        ensure!(
            !pattern.trim_start_matches("**/").contains(['*', '?', '[', '!']),
            ".dockerignore has {pattern:?}; use only plain paths and **/NAME, which xtask understands too"
        );
    }
    let is_ignored = |path: &Path| {
        patterns
            .iter()
            .any(|it| it.strip_prefix("**/").map_or(path == root.join(it), |name| path.ends_with(name)))
    };
    let (mut files, mut dirs) = (Vec::new(), vec![root.to_owned()]);
    while let Some(dir) = dirs.pop() {
        for entry in fs::read_dir(dir)? {
            let (kind, path) = entry.and_then(|entry| Ok((entry.file_type()?, entry.path())))?;
            match (is_ignored(&path), kind.is_dir()) {
                (false, true) => dirs.push(path),
                (false, false) if path.is_file() => files.push(path),
                _ => {}
            }
        }
    }
    files.sort();
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaves_out_what_docker_does() -> Result<()> {
        let root = tempfile::tempdir()?;
        let root = root.path();
        for file in ["docs/a", "cli/docs/a", "cli/target/a", "cli/my-target/a", "target/a"] {
            fs::create_dir_all(root.join(file).parent().unwrap())?;
            fs::write(root.join(file), "")?;
        }
        fs::write(root.join(".dockerignore"), "# *\n\ndocs\n**/target\n")?;
        assert_eq!(
            files(root)?,
            [".dockerignore", "cli/docs/a", "cli/my-target/a"].map(|file| root.join(file))
        );

        fs::write(root.join(".dockerignore"), "docs\n!docs/a\n")?;
        assert!(files(root).unwrap_err().to_string().contains("!docs/a"));
        Ok(())
    }
}
