//! The program on fabric8, and the operator on the Java Operator SDK.

use anyhow::Result;

use super::dependencies::{installed, sources};
use super::toolchain::LanguageToolchain;
use crate::command::CommandExt;
use crate::tools::ToolVersion;

const JAVA: LanguageToolchain = LanguageToolchain {
    name: "a JDK with Maven",
    version: ("javac", "--version"),
    companions: &["java", "mvn"],
    oldest: ToolVersion(17, 0, 0),
    packages: &["openjdk=21", "maven=3"],
};

const COPY_DEPENDENCIES: &str = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies";

/// Gets the program on fabric8 ready to run.
pub fn prepare() -> Result<()> {
    compile("java", "Operator.java")
}

/// Gets the operator ready to run. It has a class path of its own, because the SDK needs another fabric8.
pub fn prepare_operator() -> Result<()> {
    compile("java-operator-sdk", "DatabaseOperator.java")
}

/// Fetches what `folder` depends on and compiles `source`, with every warning an error: this is its lint step too.
fn compile(folder: &str, source: &str) -> Result<()> {
    let toolchain = JAVA.obtain()?;
    let dir = installed(folder, &toolchain.path("java")?, "pom.xml", |dir| {
        let mut maven = toolchain.command("mvn", &sources(folder))?;
        maven.args(["--batch-mode", "--quiet", COPY_DEPENDENCIES, "-DincludeScope=runtime"]);
        maven.arg(format!("-DoutputDirectory={}", dir.join("lib").display())).run()
    })?;
    let mut javac = toolchain.command("javac", &dir)?;
    javac.args(["-Xlint:all", "-Werror", "-proc:none", "-classpath", "lib/*", "-d", "classes"]);
    javac.arg(sources(folder).join(source)).run()
}
