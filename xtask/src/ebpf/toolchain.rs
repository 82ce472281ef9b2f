//! What it takes to compile for BPF on stable Rust: the standard library's source, and bpf-linker.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::command::{self, CommandExt};
use crate::{paths, progress};

const TARGET: &str = "bpfel-unknown-none";
const LINKER_VERSION: &str = "0.13.0";
/// Where `rust-src` puts the standard library, below a sysroot or a conda prefix.
const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// Returns the compiler's version, with every detail that affects the object's bytes.
pub fn version() -> Result<String> {
    let [release, host, llvm] = ["release", "host", "LLVM version"].map(rustc_fact);
    Ok(format!("rustc {} ({}, LLVM {})", release?, host?, llvm?))
}

/// The active Rust, with what it lacks for BPF.
pub struct BpfToolchain {
    sysroot: PathBuf,
    library: PathBuf,
    linker: PathBuf,
}

impl BpfToolchain {
    /// Uses what is installed, and installs the rest.
    pub fn find() -> Result<Self> {
        let sysroot = PathBuf::from(rustc().args(["--print", "sysroot"]).read()?);
        let library = library(&sysroot).context("no rust-src; run `rustup component add rust-src`")?;
        let linker = linker(&sysroot).with_context(|| {
            format!("no bpf-linker {LINKER_VERSION}; put one that matches this rustc's LLVM on PATH")
        })?;
        Ok(Self { sysroot, library, linker })
    }

    /// Builds `binary` of the crate in `directory`, and returns it with BTF but without DWARF.
    pub fn build(&self, directory: &Path, binary: &str) -> Result<Vec<u8>> {
        self.cargo("build", directory)?.run()?;
        let built = target_directory().join(TARGET).join("release").join(binary);
        let stripped = built.with_extension("o");
        Command::new(self.sysroot.join("lib/rustlib").join(rustc_fact("host")?).join("bin/rust-objcopy"))
            .env("LD_LIBRARY_PATH", self.sysroot.join("lib"))
            .arg("--strip-debug")
            .args([&built, &stripped])
            .run()?;
        fs::read(&stripped).with_context(|| format!("cannot read {}", stripped.display()))
    }

    /// Cargo for the crate in `directory`, set up so that its output does not depend on any path.
    pub fn cargo(&self, subcommand: &str, directory: &Path) -> Result<Command> {
        let mut flags = vec![
            format!("-Clinker={}", self.linker.display()),
            "-Clink-arg=--btf".to_owned(),
            // aya-log's closures would otherwise stay functions, under mangled names.
            "-Clink-arg=--llvm-args=--inline-threshold=10000".to_owned(),
        ];
        let mut remap = |from: &Path, to| flags.push(format!("--remap-path-prefix={}={to}", from.display()));
        remap(directory, "/ctrlmesh-ebpf");
        remap(&self.library, "/rust");
        for registry in registries(directory)? {
            remap(&registry, "/crates");
        }

        let mut cargo = command::cargo();
        cargo
            .current_dir(directory)
            .args([subcommand, "--quiet", "--release", "--locked", "--target", TARGET, "-Zbuild-std=core"])
            .env("CARGO_TARGET_DIR", target_directory())
            .env("CARGO_INCREMENTAL", "0")
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
            // No `core` is shipped for BPF, and building it is unstable.
            .env("RUSTC_BOOTSTRAP", "1");
        if !self.library.starts_with(&self.sysroot) {
            cargo.env("__CARGO_TESTS_ONLY_SRC_ROOT", &self.library);
        }
        Ok(cargo)
    }
}

fn target_directory() -> PathBuf {
    paths::workspace().join("target/ebpf")
}

/// Where Cargo unpacks the crate's dependencies. The names depend on the registry mirror in use.
fn registries(directory: &Path) -> Result<Vec<PathBuf>> {
    command::cargo().current_dir(directory).args(["fetch", "--quiet"]).run()?;
    let home = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")));
    let sources = home.context("neither CARGO_HOME nor HOME is set")?.join("registry/src");
    let entries = fs::read_dir(&sources).with_context(|| format!("cannot list {}", sources.display()))?;
    entries.map(|entry| Ok(entry?.path())).collect()
}

/// The source of the standard library, installed if need be.
pub fn library(sysroot: &Path) -> Result<PathBuf> {
    let release = rustc_fact("release")?;
    let prefix = paths::cache()?.join(format!("rust-src-{release}"));
    let installed = || [sysroot, &prefix].map(|root| root.join(LIBRARY)).into_iter().find(|it| it.is_dir());
    if installed().is_none() {
        progress::step("Installing", format!("rust-src {release}"));
        // The cache is preferred, as it leaves the user's toolchain as it was.
        let cached = Command::new("micromamba")
            .args([
                "create",
                "--yes",
                "--quiet",
                "--no-deps",
                "--override-channels",
                "--channel",
                "conda-forge",
            ])
            .arg("--prefix")
            .arg(&prefix)
            .arg(format!("rust-src={release}"))
            .read();
        if let Err(error) = cached {
            Command::new("rustup").args(["component", "add", "rust-src"]).run().context(error)?;
        }
    }
    installed().context("the installation holds no standard library")
}

fn linker(sysroot: &Path) -> Result<PathBuf> {
    let root = paths::cache()?.join(format!("bpf-linker-{LINKER_VERSION}-rust-{}", rustc_fact("release")?));
    let cached = root.join("bin/bpf-linker");
    let is_right = |linker: &PathBuf| {
        Command::new(linker).arg("--version").read().is_ok_and(|version| version.ends_with(LINKER_VERSION))
    };
    if let Some(linker) = ["bpf-linker".into(), cached.clone()].into_iter().find(is_right) {
        return Ok(linker);
    }

    progress::step("Installing", format!("bpf-linker {LINKER_VERSION}"));
    let llvm = rustc_fact("LLVM version")?;
    command::cargo()
        .args(["install", "--quiet", "--force", "--debug", "--locked", "--no-default-features"])
        .arg(format!("--features=llvm-{}", llvm.split('.').next().unwrap_or(&llvm)))
        .arg(format!("bpf-linker@{LINKER_VERSION}"))
        .arg("--root")
        .arg(&root)
        .env("LLVM_PREFIX", llvm_prefix(sysroot, &root)?)
        .run()?;
    Ok(cached)
}

/// Lays out rustc's own LLVM as bpf-linker expects to find one: no other is sure to read its bitcode.
fn llvm_prefix(sysroot: &Path, root: &Path) -> Result<PathBuf> {
    let mut libraries = fs::read_dir(sysroot.join("lib"))?.flatten();
    let llvm = libraries
        .find(|entry| entry.file_name().to_string_lossy().starts_with("libLLVM.so."))
        .with_context(|| format!("{} has no libLLVM; use a Rust from rustup", sysroot.display()))?;
    let (prefix, lib) = (root.join("llvm"), root.join("llvm/lib"));
    if lib.exists() {
        fs::remove_dir_all(&lib)?;
    }
    fs::create_dir_all(&lib)?;
    symlink(llvm.path(), lib.join("libLLVM.so"))?;
    symlink(llvm.path(), lib.join(llvm.file_name()))?;
    Ok(prefix)
}

fn rustc() -> Command {
    Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()))
}

/// One field of `rustc -vV`.
fn rustc_fact(name: &str) -> Result<String> {
    let facts = rustc().arg("-vV").read()?;
    let value = facts.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    Ok(value.with_context(|| format!("`rustc -vV` gives no {name}"))?.to_owned())
}
