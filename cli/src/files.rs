//! Reads the policy files that a command is given.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::{Args, ValueHint};
use ctrlmesh_inspect::check::PolicyCheckReport;
use ctrlmesh_policy::resources::PolicyResources;
use ctrlmesh_wire::manifest::MAX_FILE_BYTES;
use ctrlmesh_wire::problem::ProblemSeverity;

/// The files that a command is given, as arguments or with `-f` as for kubectl.
#[derive(Args)]
#[group(required = true, multiple = true)]
pub struct FileArgs {
    /// Policy files, or folders of them; - is standard input
    #[arg(value_name = "FILE", value_hint = ValueHint::AnyPath)]
    files: Vec<PathBuf>,
    /// The same as FILE
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::AnyPath)]
    filename: Vec<PathBuf>,
}

impl FileArgs {
    /// All the paths, whichever way they were given.
    pub fn paths(&self) -> Vec<PathBuf> {
        [self.filename.as_slice(), &self.files].concat()
    }
}

/// Checks the files together.
pub fn check(paths: &[PathBuf]) -> PolicyCheckReport {
    PolicyCheckReport::of(contents(paths))
}

/// Each file's name, and what it holds or why it cannot be read.
pub fn contents(paths: &[PathBuf]) -> impl Iterator<Item = (String, Result<Vec<u8>, String>)> {
    paths.iter().flat_map(|path| expand(path)).map(|path| {
        let name = if path == Path::new("-") { "<stdin>".to_owned() } else { path.display().to_string() };
        (name, read(&path).map_err(|error| format!("cannot be read: {error}")))
    })
}

/// The resources in the files. Fails if the files have an error.
pub fn resources(paths: &[PathBuf]) -> Result<PolicyResources> {
    let report = check(paths);
    let mut errors = report.findings.iter().filter(|it| it.problem.severity == ProblemSeverity::Error);
    match (errors.next(), errors.count()) {
        (None, _) => Ok(report.resources),
        (Some(first), 0) => bail!("{}: {}", first.file, first.problem),
        (Some(first), more) => {
            bail!("{}: {} (and {more} more: `ctrlmesh check` lists them)", first.file, first.problem)
        }
    }
}

/// The manifests in a folder, as kubectl picks them. Any other path, and a folder with none, is returned as it is.
fn expand(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_manifest =
        |path: &PathBuf| path.extension().is_some_and(|it| it == "yaml" || it == "yml" || it == "json");
    let mut manifests: Vec<_> = entries.filter(is_manifest).collect();
    manifests.sort();
    if manifests.is_empty() { vec![path.to_owned()] } else { manifests }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    if path.is_dir() {
        return Err(io::Error::other("the folder has no .yaml, .yml or .json file"));
    }
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    // One byte more than the limit is enough for the loader to reject the file.
    source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
