//! The images that can be built, and the settings that each is built with.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::context;
use crate::{paths, previous_release};

/// The programs in ctrlmesh's image. Each is the name of its package too.
pub const PROGRAMS: [&str; 4] = ["ctrlmesh", "ctrlmesh-agent", "ctrlmesh-init", "ctrlmesh-manager"];

#[derive(Clone, Copy, Hash, ValueEnum)]
pub enum Image {
    /// ctrlmesh, unoptimised: quick to build
    #[value(name = "ctrlmesh:dev")]
    Dev,
    /// ctrlmesh as it is released
    #[value(name = "ctrlmesh:release")]
    Release,
    /// The last release, unoptimised, from git's history
    #[value(name = "ctrlmesh:previous")]
    Previous,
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

/// Everything that determines an image, except the files of its build context.
#[derive(Hash)]
pub struct ImageRecipe {
    pub tag: String,
    pub arch: Arch,
    pub content: ImageContent,
    /// The directory with the Dockerfile.
    pub context: PathBuf,
}

impl ImageRecipe {
    pub fn new(image: Image, arch: Arch) -> Result<Self> {
        let content = match image {
            Image::Dev | Image::Previous => ImageContent::Ctrlmesh { profile: "dev" },
            Image::Release => ImageContent::Ctrlmesh { profile: "release" },
            Image::OperatorV1 => ImageContent::Operator { version: "v1" },
            Image::OperatorV2 => ImageContent::Operator { version: "v2" },
            Image::OperatorV3 => ImageContent::Operator { version: "v3" },
        };
        let tag = image.to_possible_value().context("the image has no name")?.get_name().to_owned();
        ensure!(
            arch == Arch::NATIVE || matches!(content, ImageContent::Ctrlmesh { .. }),
            "{tag} is only built for this machine's architecture; leave out --arch"
        );
        let context = match (image, &content) {
            (Image::Previous, _) => previous_release::source()?,
            (_, ImageContent::Ctrlmesh { .. }) => paths::workspace(),
            (_, ImageContent::Operator { .. }) => paths::workspace().join("examples/operator"),
        };
        Ok(Self { tag, arch, content, context })
    }

    /// Returns the tag as a kubelet expands it. podman and buildah would file the bare tag under `localhost`.
    pub fn qualified_tag(&self) -> String {
        format!("docker.io/library/{}", self.tag)
    }

    /// The flags that every builder understands.
    pub fn flags(&self) -> [String; 4] {
        let argument = match self.content {
            ImageContent::Ctrlmesh { profile } => format!("PROFILE={profile}"),
            ImageContent::Operator { version } => format!("VERSION={version}"),
        };
        [
            format!("--tag={}", self.qualified_tag()),
            format!("--platform=linux/{}", self.arch.name()),
            format!("--build-arg={argument}"),
            // Older buildah and podman leave it empty, which means the target's.
            format!("--build-arg=BUILDPLATFORM=linux/{}", Arch::NATIVE.name()),
        ]
    }

    pub fn fingerprint(&self) -> Result<String> {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        for file in context::files(&self.context)? {
            let content = fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
            (file, content).hash(&mut hasher);
        }
        Ok(format!("{:016x}", hasher.finish()))
    }
}

/// The program that an image holds.
#[derive(Hash)]
pub enum ImageContent {
    Ctrlmesh { profile: &'static str },
    Operator { version: &'static str },
}
