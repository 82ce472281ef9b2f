//! `cargo xtask image`: builds an image from its Dockerfile, and saves it as an archive.

mod context;
mod machine_base;

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::command::Run;
use crate::{paths, progress};

#[derive(clap::Args)]
pub struct Options {
    /// The images to build
    #[arg(default_value = "ctrlmesh:dev")]
    images: Vec<Image>,
    /// The architecture to build ctrlmesh for [default: this machine's]
    #[arg(long)]
    arch: Option<Arch>,
}

#[derive(Clone, Copy, Hash, ValueEnum)]
pub enum Image {
    /// ctrlmesh, unoptimised: quick to build
    #[value(name = "ctrlmesh:dev")]
    Dev,
    /// ctrlmesh as it is released
    #[value(name = "ctrlmesh:release")]
    Release,
    /// The example operator
    #[value(name = "widget-operator:v1")]
    OperatorV1,
    /// Its next version
    #[value(name = "widget-operator:v2")]
    OperatorV2,
    /// A version that deletes what it should not
    #[value(name = "widget-operator:v3")]
    OperatorV3,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, ValueEnum)]
pub enum Arch {
    Amd64,
    Arm64,
}

impl Arch {
    pub const NATIVE: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 };

    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    pub fn cpu(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }
}

/// All that decides an image, but for the files of its context.
#[derive(Hash)]
struct Recipe {
    tag: String,
    arch: Arch,
    source: Source,
}

#[derive(Hash)]
enum Source {
    Ctrlmesh { profile: &'static str },
    Operator { version: &'static str },
}

pub fn run(options: &Options) -> Result<()> {
    for image in &options.images {
        let archive = build(*image, options.arch.unwrap_or(Arch::NATIVE))?;
        println!("{}", paths::workspace().join(archive).display());
    }
    Ok(())
}

/// Builds `image` unless it is up to date, and returns the path of its archive within the checkout.
pub fn build(image: Image, arch: Arch) -> Result<PathBuf> {
    let recipe = Recipe::new(image, arch)?;
    let relative =
        PathBuf::from(format!("target/images/{}-{}.tar", recipe.tag.replace(':', "-"), arch.name()));
    let archive = paths::workspace().join(&relative);
    fs::create_dir_all(paths::workspace().join("target/images"))?;
    let turn = File::create(archive.with_extension("lock"))?;
    turn.lock()?;

    let (stamp, fingerprint) = (archive.with_extension("stamp"), recipe.fingerprint()?);
    if archive.exists() && fs::read_to_string(&stamp).is_ok_and(|last| last == fingerprint) {
        progress::step("Fresh", format!("the image {}", recipe.tag));
        return Ok(relative);
    }
    let work = tempfile::tempdir_in(paths::workspace().join("target/images"))?;
    let built = work.path().join("image.tar");
    match ["docker", "podman"].into_iter().find(|engine| Command::new(engine).arg("info").read().is_ok()) {
        Some(engine) => build_with(engine, &recipe, &built)?,
        None => machine_base::build(&recipe, work.path(), &built)?,
    }
    fs::rename(built, archive)?;
    fs::write(stamp, fingerprint)?;
    Ok(relative)
}

fn build_with(engine: &str, recipe: &Recipe, archive: &Path) -> Result<()> {
    progress::step("Building", format!("the image {} with {engine}", recipe.tag));
    Command::new(engine)
        .env("DOCKER_BUILDKIT", "1")
        .arg("build")
        .args(recipe.flags())
        .arg(recipe.context())
        .run()?;
    Command::new(engine).args(["save", "--output"]).arg(archive).arg(recipe.qualified_tag()).run()
}

impl Recipe {
    fn new(image: Image, arch: Arch) -> Result<Self> {
        let source = match image {
            Image::Dev => Source::Ctrlmesh { profile: "dev" },
            Image::Release => Source::Ctrlmesh { profile: "release" },
            Image::OperatorV1 => Source::Operator { version: "v1" },
            Image::OperatorV2 => Source::Operator { version: "v2" },
            Image::OperatorV3 => Source::Operator { version: "v3" },
        };
        let tag = image.to_possible_value().context("the image has no name")?.get_name().to_owned();
        ensure!(
            arch == Arch::NATIVE || matches!(source, Source::Ctrlmesh { .. }),
            "{tag} is only built for this machine's architecture; leave out --arch"
        );
        Ok(Self { tag, arch, source })
    }

    fn context(&self) -> PathBuf {
        match self.source {
            Source::Ctrlmesh { .. } => paths::workspace(),
            Source::Operator { .. } => paths::workspace().join("examples/operator"),
        }
    }

    /// What a kubelet takes the tag to mean. podman and buildah would file it under `localhost`.
    fn qualified_tag(&self) -> String {
        format!("docker.io/library/{}", self.tag)
    }

    /// The flags that every builder understands.
    fn flags(&self) -> [String; 4] {
        let argument = match self.source {
            Source::Ctrlmesh { profile } => format!("PROFILE={profile}"),
            Source::Operator { version } => format!("VERSION={version}"),
        };
        [
            format!("--tag={}", self.qualified_tag()),
            format!("--platform=linux/{}", self.arch.name()),
            format!("--build-arg={argument}"),
            // Older buildah and podman leave it empty, which means the target's.
            format!("--build-arg=BUILDPLATFORM=linux/{}", Arch::NATIVE.name()),
        ]
    }

    fn fingerprint(&self) -> Result<String> {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        for file in context::files(&self.context())? {
            let content = fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
            (file, content).hash(&mut hasher);
        }
        Ok(format!("{:016x}", hasher.finish()))
    }
}
