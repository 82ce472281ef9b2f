//! The program on fabric8.

use anyhow::Result;

use super::toolchain::Toolchain;
use super::{installed, sources};
use crate::command::Run;
use crate::tools::Version;

const JAVA: Toolchain = Toolchain {
    name: "a JDK with Maven",
    version: ("javac", "--version"),
    companions: &["java", "mvn"],
    oldest: Version(17, 0, 0),
    packages: &["openjdk=21", "maven=3"],
};

const COPY_DEPENDENCIES: &str = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies";

/// Fetches fabric8 and compiles the program, with every warning an error: this is its lint step too.
pub fn prepare() -> Result<()> {
    let toolchain = JAVA.obtain()?;
    let dir = installed("java", &toolchain.path("java")?, "pom.xml", |dir| {
        let mut maven = toolchain.command("mvn", &sources("java"))?;
        maven.args(["--batch-mode", "--quiet", COPY_DEPENDENCIES, "-DincludeScope=runtime"]);
        maven.arg(format!("-DoutputDirectory={}", dir.join("lib").display())).run()
    })?;
    let mut javac = toolchain.command("javac", &dir)?;
    javac.args(["-Xlint:all", "-Werror", "-proc:none", "-classpath", "lib/*", "-d", "classes"]);
    javac.arg(sources("java").join("Operator.java")).run()
}
