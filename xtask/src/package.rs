//! `cargo xtask package` and `check-install`: the two ways to get the binaries, tried as a user would.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::command::{CommandExt, cargo};
use crate::image::{self, Arch, Image, PROGRAMS};
use crate::tools::system;
use crate::{build, e2e, paths, progress};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const PLUGIN: &str = "kubectl-ctrlmesh";
/// The end-to-end tests that installed programs must pass: a redirected list that is filtered, a delete that is
/// refused, and the manager and the command at work.
const MAIN_JOB: [&str; 3] = [
    "sharding::a_list_is_filtered_and_a_get_is_not",
    "breakers::limits::a_runaway_delete_loop_is_stopped_until_a_reset",
    "cli_cluster::seeing::status_follows_a_breaker_from_its_opening_to_its_reset",
];

#[derive(clap::Args)]
pub struct Options {
    /// The architecture; another than this machine's is tried under qemu-user [default: this machine's]
    #[arg(long)]
    arch: Option<Arch>,
    /// Skip optimisation, to try the packaging quickly
    #[arg(long)]
    dev: bool,
}

pub fn run(options: &Options) -> Result<()> {
    println!("{}", pack(options)?.display());
    Ok(())
}

/// Packs the very binaries of the image into `target/dist`, and returns the archive's path.
fn pack(options: &Options) -> Result<PathBuf> {
    let arch = options.arch.unwrap_or(Arch::NATIVE);
    let image = image::build(if options.dev { Image::Dev } else { Image::Release }, arch)?;
    let work = tempfile::tempdir()?;
    let root = work.path().join("root");
    unpack_image(&paths::workspace().join(image), work.path(), &root)?;

    let name = format!("ctrlmesh-{VERSION}-linux-{}{}", arch.name(), if options.dev { "-dev" } else { "" });
    let (dist, archive) = (paths::workspace().join("target/dist"), format!("{name}.tar.gz"));
    progress::step("Packing", &archive);
    let files = work.path().join(&name);
    fs::rename(root.join("usr/local/bin"), &files)?;
    symlink("ctrlmesh", files.join(PLUGIN))?;
    fs::copy(paths::workspace().join("LICENSE"), files.join("LICENSE"))?;
    fs::create_dir_all(&dist)?;
    let mut tar = Command::new("tar");
    tar.current_dir(&work).args(["--owner=0", "--group=0", "--numeric-owner", "--sort=name", "-czf"]);
    tar.arg(dist.join(&archive)).arg(&name).run()?;
    let sum = Command::new("sha256sum").current_dir(&dist).arg(&archive).read()?;
    fs::write(dist.join(format!("{archive}.sha256")), sum + "\n")?;

    let elsewhere = tempfile::tempdir()?;
    let (bin, runner) = (elsewhere.path(), ProgramLauncher::new(arch, &root)?);
    install_archive(&dist.join(&archive), bin)?;
    runner.exercise(bin)?;
    ensure!(
        runner.command(&bin.join(PLUGIN)).arg("--version").read()?.ends_with(VERSION),
        "{PLUGIN} is broken"
    );
    // iptables-nft opens a netfilter socket first of all, which qemu-user does not emulate.
    for iptables in ["iptables-legacy"].into_iter().chain((arch == Arch::NATIVE).then_some("iptables-nft")) {
        runner.command(&root.join("usr/sbin").join(iptables)).arg("--version").read()?;
    }
    Ok(dist.join(archive))
}

/// Installs in both ways outside the checkout, and has each installation do the main job.
pub fn check_install() -> Result<()> {
    let archive = pack(&Options { arch: None, dev: false })?;
    let unpacked = tempfile::tempdir()?;
    progress::step("Installing", archive.display());
    install_archive(&archive, unpacked.path())?;
    do_the_main_job(unpacked.path()).context("the programs of the archive do not work")?;

    let (root, url) = (tempfile::tempdir()?, format!("file://{}", paths::workspace().display()));
    progress::step("Installing", format!("the last commit of {url}"));
    let mut install = cargo();
    install.current_dir(&root).args(["install", "--locked", "--root", ".", "--git", &url]).args(PROGRAMS);
    // Only the dependencies are shared with the checkout: Cargo tells our crates apart by where they come from.
    install.arg("--target-dir").arg(build::target_directory()?).run()?;
    do_the_main_job(&root.path().join("bin")).context("the programs from `cargo install --git` do not work")
}

/// Verifies the checksum beside `archive`, and puts the archive's files in `bin`.
fn install_archive(archive: &Path, bin: &Path) -> Result<()> {
    let dist = archive.parent().context("the archive is in no directory")?;
    Command::new("sha256sum")
        .current_dir(dist)
        .arg("--check")
        .arg(archive.with_added_extension("sha256"))
        .read()?;
    Command::new("tar").current_dir(bin).args(["--strip-components=1", "-xzf"]).arg(archive).run()
}

fn do_the_main_job(bin: &Path) -> Result<()> {
    ProgramLauncher(Vec::new()).exercise(bin)?;
    e2e::run_against(PROGRAMS.map(|program| bin.join(program)).into(), &MAIN_JOB)
}

fn unpack_image(archive: &Path, work: &Path, root: &Path) -> Result<()> {
    Command::new("tar").current_dir(work).arg("-xf").arg(archive).run()?;
    let manifest: Value = serde_json::from_slice(&fs::read(work.join("manifest.json"))?)?;
    fs::create_dir(root)?;
    for layer in manifest[0]["Layers"].as_array().context("the image has no layers")? {
        let layer = work.join(layer.as_str().context("a layer has no name")?);
        Command::new("tar").current_dir(root).arg("-xf").arg(layer).run()?;
    }
    Ok(())
}

/// The words that go before a program, so that it runs on this machine.
struct ProgramLauncher(Vec<OsString>);

impl ProgramLauncher {
    /// Runs programs of `arch` with the libraries of the image in `root`.
    fn new(arch: Arch, root: &Path) -> Result<Self> {
        let libraries = root.join(format!("usr/lib/{}-linux-gnu", arch.cpu()));
        let loader = if arch == Arch::Amd64 { "ld-linux-x86-64.so.2" } else { "ld-linux-aarch64.so.1" };
        let mut words = vec![libraries.join(loader).into(), "--library-path".into(), libraries.into()];
        if arch != Arch::NATIVE {
            words.insert(0, system::require(&format!("qemu-{}", arch.cpu()), "qemu-user")?.into());
        }
        Ok(Self(words))
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new("env");
        command.args(&self.0).arg(program).current_dir(program.parent().unwrap_or(program));
        command
    }

    /// Checks that the programs in `bin` work with nothing of the checkout around them.
    fn exercise(&self, bin: &Path) -> Result<()> {
        for program in PROGRAMS {
            let version = self.command(&bin.join(program)).arg("--version").read()?;
            ensure!(version == format!("{program} {VERSION}"), "{program} calls itself {version:?}");
            progress::step("Ran", version);
        }
        let ctrlmesh = || self.command(&bin.join("ctrlmesh"));
        let crds = ctrlmesh().arg("crds").read()?;
        ensure!(crds.contains("shardingconfigs.ctrlmesh.kusionstack.io"), "`ctrlmesh crds` printed:\n{crds}");

        let policy = fs::read_to_string(paths::workspace().join("examples/policies/root.yaml"))?;
        fs::write(bin.join("good.yaml"), &policy)?;
        fs::write(bin.join("bad.yaml"), policy.replace("shardingSize", "shardingSise"))?;
        ctrlmesh().args(["check", "good.yaml"]).read()?;
        let refusal = ctrlmesh().args(["check", "bad.yaml"]).output()?;
        let said = String::from_utf8_lossy(&[refusal.stdout, refusal.stderr].concat()).into_owned();
        ensure!(
            !refusal.status.success() && said.contains("shardingSise"),
            "a typo got past `check`:\n{said}"
        );
        Ok(())
    }
}
