//! `cargo xtask package` and `check-install`: the two ways to get the binaries, tried as a user would.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::command::{CommandExt, cargo};
use crate::image::{self, Arch, Image};
use crate::tools::system;
use crate::{paths, progress};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Each is the name of its package too.
const PROGRAMS: [&str; 4] = ["ctrlmesh", "ctrlmesh-agent", "ctrlmesh-init", "ctrlmesh-manager"];
const PLUGIN: &str = "kubectl-ctrlmesh";

#[derive(clap::Args)]
pub struct Options {
    /// The architecture; another than this machine's is tried under qemu-user [default: this machine's]
    #[arg(long)]
    arch: Option<Arch>,
    /// Skip optimisation, to try the packaging quickly
    #[arg(long)]
    dev: bool,
}

/// Packs the very binaries of the image into `target/dist`.
pub fn run(options: &Options) -> Result<()> {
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
    Command::new("tar").current_dir(&elsewhere).arg("-xzf").arg(dist.join(&archive)).run()?;
    let (bin, runner) = (elsewhere.path().join(name), ProgramLauncher::new(arch, &root)?);
    runner.exercise(&bin)?;
    ensure!(
        runner.command(&bin.join(PLUGIN)).arg("--version").read()?.ends_with(VERSION),
        "{PLUGIN} is broken"
    );
    // iptables-nft opens a netfilter socket first of all, which qemu-user does not emulate.
    for iptables in ["iptables-legacy"].into_iter().chain((arch == Arch::NATIVE).then_some("iptables-nft")) {
        runner.command(&root.join("usr/sbin").join(iptables)).arg("--version").read()?;
    }
    println!("{}", dist.join(archive).display());
    Ok(())
}

/// Installs the last commit with `cargo install --git`.
pub fn check_install() -> Result<()> {
    let elsewhere = tempfile::tempdir()?;
    let mut install = cargo();
    install.current_dir(&elsewhere).args(["install", "--locked", "--debug", "--root", "."]);
    install.arg(format!("--git=file://{}", paths::workspace().display())).args(PROGRAMS);
    install.arg("--target-dir").arg(paths::workspace().join("target/install")).run()?;
    ProgramLauncher(Vec::new()).exercise(&elsewhere.path().join("bin"))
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
