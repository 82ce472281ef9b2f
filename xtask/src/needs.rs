//! What a scenario needs from outside the sandbox, which has no network to fetch or build with.
//!
//! A scenario says so in one line of its module's comment. Each image that it names is built, and is on every node:
//!
//! ```text
//! //! Needs: node, ctrlmesh:dev, widget-operator:v1, widget-operator:v2
//! ```

use std::{env, fs};

use anyhow::{Result, bail};
use clap::ValueEnum;

use crate::build::{self, BuildOutput};
use crate::image::{self, Arch, Image};
use crate::sandbox::TestSandbox;
use crate::{clients, paths, previous_release, tools};

/// Gives `sandbox` what the scenario of `test`, a test's path, needs.
pub fn provide(test: &str, sandbox: &mut TestSandbox) -> Result<()> {
    let module = test.split("::").next().unwrap_or_default();
    let module = paths::workspace().join("tests").join(build::SCENARIOS).join(module);
    let source = fs::read_to_string(module.with_extension("rs"))
        .or_else(|_| fs::read_to_string(module.join("mod.rs")))?;
    let mut archives = Vec::new();
    for need in declared(&source) {
        match (need, Image::from_str(need, false)) {
            ("node", _) => sandbox.programs(tools::node::programs()?),
            ("helm", _) => sandbox.programs(vec![tools::node::helm(&paths::cache()?.join("helm"))?]),
            ("older-apiserver", _) => sandbox.programs(vec![tools::older_apiserver()?]),
            ("kube-controller-manager", _) => sandbox.programs(vec![tools::controller_manager()?]),
            ("prometheus", _) => sandbox.programs(vec![tools::prometheus()?]),
            ("previous-source", _) => {
                previous_release::source()?;
                sandbox.env("CTRLMESH_PREVIOUS_SOURCE", previous_release::directory_name());
            }
            ("kopf", _) => clients::python::prepare().map(drop)?,
            ("java-operator-sdk", _) => clients::java::prepare_operator()?,
            ("guests", _) => provide_guests(sandbox)?,
            (_, Ok(image)) => archives.push(image::build(image, Arch::NATIVE)?),
            _ => bail!(
                "{} needs {need:?}; xtask has `node`, `helm`, `guests`, `older-apiserver`, `kube-controller-manager`, \
                 `prometheus`, `previous-source`, `kopf`, `java-operator-sdk`, and the images of `cargo xtask image`",
                module.display()
            ),
        }
    }
    if !archives.is_empty() {
        sandbox.env("CTRLMESH_IMAGES", env::join_paths(archives)?);
    }
    Ok(())
}

/// Provides kernels to boot, and the end-to-end tests to run on them.
fn provide_guests(sandbox: &mut TestSandbox) -> Result<()> {
    tools::kernels::install()?;
    // Under emulation, debug builds are so slow that the tests time out.
    sandbox
        .programs(BuildOutput::only(&["--release", "--bin=ctrlmesh-agent", "--bin=ctrlmesh-init"])?.programs);
    let tests = BuildOutput::run(&["--test", build::TESTS])?.test(build::TESTS)?.to_owned();
    sandbox.env("CTRLMESH_GUEST_TESTS", tests.file_name().unwrap_or_default()).programs(vec![tests]);
    Ok(())
}

fn declared(source: &str) -> impl Iterator<Item = &str> {
    let lists = source.lines().filter_map(|line| line.strip_prefix("//! Needs:"));
    lists.flat_map(|list| list.split(',')).map(str::trim)
}
