//! `cargo xtask build-ebpf`: compiles the kernel programs into the object that `ctrlmesh-init` embeds.

pub mod toolchain;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use self::toolchain::BpfToolchain;
use crate::command::{self, CommandExt};
use crate::{paths, progress};

const OBJECT: &str = "programs.o";
/// The compiler's version on a comment line, then `sha256sum`'s listing of the sources and the object.
const RECORD: &str = "programs.sha256";
const REBUILD: &str = "run `cargo xtask build-ebpf` and commit the result";

/// Rebuilds the committed object and its record.
pub fn build() -> Result<()> {
    let toolchain = BpfToolchain::find()?;
    write(OBJECT, &compile(&toolchain)?)?;
    write(RECORD, format!("# {}\n{}\n", toolchain::version()?, digests()?).as_bytes())?;
    progress::step("Wrote", format!("ctrlmesh-ebpf/{OBJECT}"));
    Ok(())
}

/// Fails unless the committed object was built from the committed source, which must also pass
/// rustfmt and clippy.
pub fn check() -> Result<()> {
    command::cargo().current_dir(directory()).args(["fmt", "--check"]).run()?;
    let record = String::from_utf8(read(RECORD)?)?;
    let (built_with, recorded) = record.trim().split_once('\n').unwrap_or_default();
    ensure!(recorded == digests()?, "ctrlmesh-ebpf has changed since {OBJECT} was built: {REBUILD}");

    // Another compiler makes other bytes from the same source, so there the digests are the whole check.
    let built_with = built_with.trim_start_matches("# ");
    if built_with != toolchain::version()? {
        progress::step("Matched", format!("by digest only; to compare a rebuild too, use {built_with}"));
        return Ok(());
    }
    let toolchain = BpfToolchain::find()?;
    ensure!(compile(&toolchain)? == read(OBJECT)?, "{OBJECT} is not what its source compiles to: {REBUILD}");
    toolchain.cargo("clippy", &directory())?.args(["--", "--deny", "warnings"]).run()?;
    progress::step("Matched", "byte for byte");
    Ok(())
}

fn compile(toolchain: &BpfToolchain) -> Result<Vec<u8>> {
    progress::step("Compiling", "the kernel programs");
    let object = toolchain.build(&directory(), "programs")?;
    let contains = |text: &[u8]| object.windows(text.len()).any(|window| window == text);
    // A mangled name holds a hash of where the standard library's source happened to be.
    ensure!(
        !contains(b"\0_RN") && !contains(b"\0_RI"),
        "the object has a mangled symbol, which differs between machines; mark that function #[inline(always)]"
    );
    for path in [paths::workspace().join("ctrlmesh-ebpf/"), paths::cache()?, "/registry/src/".into()] {
        ensure!(!contains(path.as_os_str().as_encoded_bytes()), "the object mentions {}", path.display());
    }
    Ok(object)
}

fn digests() -> Result<String> {
    let mut files = vec![PathBuf::from("Cargo.toml"), "Cargo.lock".into(), OBJECT.into()];
    let mut pending = vec![PathBuf::from("src")];
    while let Some(path) = pending.pop() {
        if directory().join(&path).is_dir() {
            for entry in fs::read_dir(directory().join(&path))? {
                pending.push(path.join(entry?.file_name()));
            }
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files.sort();
    Command::new("sha256sum").args(files).current_dir(directory()).read()
}

fn directory() -> PathBuf {
    paths::workspace().join("ctrlmesh-ebpf")
}

fn read(name: &str) -> Result<Vec<u8>> {
    fs::read(directory().join(name)).with_context(|| format!("cannot read ctrlmesh-ebpf/{name} ({REBUILD})"))
}

/// Leaves an unchanged file alone, so that Cargo does not rebuild what embeds it.
fn write(name: &str, bytes: &[u8]) -> Result<()> {
    if read(name).is_ok_and(|current| current == bytes) {
        return Ok(());
    }
    fs::write(directory().join(name), bytes).with_context(|| format!("cannot write ctrlmesh-ebpf/{name}"))
}
