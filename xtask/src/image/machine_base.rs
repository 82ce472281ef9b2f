//! Builds with buildah where there is no engine, and perhaps no registry: the base image is this machine.
//!
//! The image itself is nearly empty. The system, the toolchain and its caches are mounted into each `RUN`, as
//! overlays whose changes are thrown away.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use nix::unistd::geteuid;

use super::recipe::{Arch, ImageContent, ImageRecipe, PROGRAMS};
use crate::command::{CommandExt, cargo};
use crate::tools::{packages, system};
use crate::{clients, ebpf, paths, progress};

const NAME: &str = "localhost/this-machine";
const SYSTEM: [&str; 3] = ["/usr", "/etc", "/var/lib/dpkg"];
/// The variables, by prefix, that decide what a compiler can reuse.
const INHERITED: [&str; 3] = ["CARGO_INCREMENTAL", "CARGO_PROFILE_", "RUSTFLAGS"];

/// The settings and mounts with which this machine stands in for a Dockerfile's builder image.
#[derive(Default)]
struct BuilderImage {
    /// The toolchain's programs.
    bin: PathBuf,
    environment: Vec<String>,
    /// Mounts and build arguments.
    flags: Vec<String>,
}

/// Builds `recipe` into `archive`, with `work` as scratch space.
pub fn build(recipe: &ImageRecipe, work: &Path, archive: &Path) -> Result<()> {
    system::require("buildah", "buildah")?;
    let mut base = BuilderImage::default();
    SYSTEM.iter().for_each(|dir| base.overlay(Path::new(dir)));
    match recipe.content {
        ImageContent::Ctrlmesh { profile } => base.add_rust(&recipe.context, profile, recipe.arch)?,
        ImageContent::Operator { .. } => base.add_go()?,
    }
    progress::step("Building", format!("the image {} with buildah, on this machine's system", recipe.tag));
    base.commit(work)?;
    let mut bud = buildah(work)?;
    bud.args(["bud", "--isolation=chroot", "--pull-never", "--format=docker"]).args(recipe.flags());
    bud.arg(format!("--build-arg=BUILD_IMAGE={NAME}")).args(&base.flags).arg(&recipe.context);
    // The steps go to standard output, which is for the archive's path.
    bud.stdout(std::io::stderr()).run()?;
    let destination = format!("docker-archive:{}:{}", archive.display(), recipe.qualified_tag());
    buildah(work)?.args(["push", "--quiet", &recipe.qualified_tag(), &destination]).run()?;
    // Without root, some of the files are not ours to delete.
    buildah(work)?.args(["rmi", "--all", "--force"]).read().map(drop)
}

impl BuilderImage {
    fn overlay(&mut self, dir: &Path) {
        let is_mounted = SYSTEM.iter().any(|system| dir.starts_with(system) && dir != Path::new(system));
        if !is_mounted {
            self.flags.push(format!("--volume={0}:{0}:O", dir.display()));
        }
    }

    /// Mounts `dir` so that what the build writes there is kept.
    fn share(&mut self, dir: &Path) -> Result<()> {
        fs::create_dir_all(dir)?;
        self.flags.push(format!("--volume={0}:{0}", dir.display()));
        Ok(())
    }

    fn add_rust(&mut self, source: &Path, profile: &str, arch: Arch) -> Result<()> {
        let sysroot = PathBuf::from(Command::new("rustc").args(["--print", "sysroot"]).read()?);
        let crates =
            env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")));
        let crates = crates.context("neither CARGO_HOME nor HOME is set")?;
        let is_checkout = source == paths::workspace();
        // Another commit's crates have the same names as ours, and would take their place in our target directory.
        let mut target = if is_checkout { crate::build::target_directory()? } else { source.join("target") };
        self.bin = sysroot.join("bin");
        self.overlay(&sysroot);
        self.overlay(&crates);

        if arch == Arch::NATIVE {
            // A build outside the container is kept, and the Dockerfile's own `cargo build` then finds it fresh. The
            // tests build the dev profile with the features of the whole workspace.
            let features = match profile {
                "dev" if is_checkout => &["--workspace", crate::build::TEST_FEATURES][..],
                "dev" => &["--workspace"],
                _ => &[],
            };
            let mut build = cargo();
            build.current_dir(source).args(["build", "--locked", "--profile", profile]).args(features);
            build
                .args(PROGRAMS.map(|name| format!("--bin={name}")))
                .arg("--target-dir")
                .arg(&target)
                .run()?;
            self.flags.push(format!("--build-arg=CARGO_FLAGS={}", features.join(" ")));
            // Cargo remembers a file that a crate includes from outside its directory by its absolute path.
            self.flags.push(format!("--volume={0}:{0}:ro", source.display()));
            self.overlay(&target);
        } else {
            target.push("cross");
            self.share(&target)?;
            self.add_rust_target(&sysroot, arch)?;
        }
        self.flags.push(format!("--build-arg=CRATES_DIR={}", crates.display()));
        self.flags.push(format!("--build-arg=TARGET_DIR={}", target.display()));
        Ok(())
    }

    /// Installs the cross-compiler once for all builds. Where rustup has not added the target, std is compiled too.
    fn add_rust_target(&mut self, sysroot: &Path, arch: Arch) -> Result<()> {
        let cpu = arch.cpu();
        let packages = format!("gcc-{}-linux-gnu libc6-dev-{}-cross", cpu.replace('_', "-"), arch.name());
        system::require(&format!("{cpu}-linux-gnu-gcc"), &packages)?;
        if !sysroot.join(format!("lib/rustlib/{cpu}-unknown-linux-gnu")).exists() {
            let library = ebpf::toolchain::library(sysroot)?;
            self.environment.push("RUSTC_BOOTSTRAP=1".to_owned());
            self.flags.push("--build-arg=CARGO_FLAGS=-Zbuild-std".to_owned());
            if !library.starts_with(sysroot) {
                self.environment.push(format!("__CARGO_TESTS_ONLY_SRC_ROOT={}", library.display()));
                self.overlay(&library);
            }
        }
        Ok(())
    }

    fn add_go(&mut self) -> Result<()> {
        let root = PathBuf::from(clients::go::setting("GOROOT")?);
        self.bin = root.join("bin");
        self.overlay(&root);
        for name in ["GOCACHE", "GOMODCACHE", "GOPROXY"] {
            let value = clients::go::setting(name)?;
            if name.ends_with("CACHE") {
                self.share(Path::new(&value))?;
            }
            self.environment.push(format!("{name}={value}"));
        }
        Ok(())
    }

    fn commit(&self, work: &Path) -> Result<()> {
        let files = work.join("base");
        for dir in
            ["tmp", "root", "var/lib/apt/lists/partial", "var/cache/apt/archives/partial", "var/log/apt"]
        {
            fs::create_dir_all(files.join(dir))?;
        }
        for dir in ["bin", "sbin", "lib", "lib64"] {
            symlink(format!("usr/{dir}"), files.join(dir))?;
        }
        // Debian's own packages and no others, as in the usual base image.
        fs::write(files.join("sources.list"), packages::debian_source(&debian_release()?)?)?;
        fs::write(files.join("apt.conf"), r#"Dir::Etc { SourceList "/sources.list"; SourceParts "-"; };"#)?;

        let inherited =
            env::vars().filter(|(name, _)| INHERITED.iter().any(|prefix| name.starts_with(prefix)));
        let mut environment: Vec<_> = inherited.map(|(name, value)| format!("{name}={value}")).collect();
        environment.push(format!("PATH={}:/usr/sbin:/usr/bin", self.bin.display()));
        environment.push("APT_CONFIG=/apt.conf".to_owned());
        let container = buildah(work)?.args(["from", "scratch"]).read()?;
        buildah(work)?.args(["copy", &container]).arg(files).arg("/").read()?;
        let settings = environment.iter().chain(&self.environment).map(|setting| format!("--env={setting}"));
        buildah(work)?.arg("config").args(settings).arg(&container).read()?;
        buildah(work)?.args(["commit", "--rm", &container, NAME]).read().map(drop)
    }
}

fn debian_release() -> Result<String> {
    let description = fs::read_to_string("/etc/os-release")?;
    let release = description.lines().find_map(|line| line.strip_prefix("VERSION_CODENAME="));
    let release = release.filter(|_| description.lines().any(|line| line == "ID=debian"));
    Ok(release.context("only Debian can be its own base image; install Docker or podman")?.to_owned())
}

/// Returns a buildah command whose store lasts for one build.
fn buildah(work: &Path) -> Result<Command> {
    // For anyone else buildah makes a mount namespace by itself. In one, no mount can outlive an interrupted build.
    let mut buildah = Command::new(if geteuid().is_root() { "unshare" } else { "buildah" });
    if geteuid().is_root() {
        buildah.args(["--mount", "buildah"]);
    }
    // buildah keeps `RUN --mount=type=cache` under `TMPDIR`.
    let lasting = paths::cache()?.join("buildah");
    fs::create_dir_all(&lasting)?;
    buildah.env("TMPDIR", lasting).arg("--storage-driver=vfs");
    buildah.arg("--root").arg(work.join("store")).arg("--runroot").arg(work.join("run"));
    Ok(buildah)
}
