//! `cargo xtask image`: builds an image from its Dockerfile, and saves it as an archive.

mod context;
mod machine_base;
mod recipe;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use self::recipe::ImageRecipe;
use crate::command::CommandExt;
use crate::{paths, progress};

pub use self::recipe::{Arch, Image, PROGRAMS};

#[derive(clap::Args)]
pub struct Options {
    /// The images to build
    #[arg(default_value = "ctrlmesh:dev")]
    images: Vec<Image>,
    /// The architecture to build ctrlmesh for [default: this machine's]
    #[arg(long)]
    arch: Option<Arch>,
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
    let recipe = ImageRecipe::new(image, arch)?;
    let relative =
        PathBuf::from(format!("target/images/{}-{}.tar", recipe.tag.replace(':', "-"), arch.name()));
    let archive = paths::workspace().join(&relative);
    fs::create_dir_all(paths::workspace().join("target/images"))?;
    let lock_file = File::create(archive.with_extension("lock"))?;
    lock_file.lock()?;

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

fn build_with(engine: &str, recipe: &ImageRecipe, archive: &Path) -> Result<()> {
    progress::step("Building", format!("the image {} with {engine}", recipe.tag));
    Command::new(engine)
        .env("DOCKER_BUILDKIT", "1")
        .arg("build")
        .args(recipe.flags())
        .arg(&recipe.context)
        .run()?;
    Command::new(engine).args(["save", "--output"]).arg(archive).arg(recipe.qualified_tag()).run()
}
