//! Has the linker put the functions of `link/hot-functions.txt` side by side in a release build.
//!
//! An agent wakes with cold caches, and pays for each page of code that it touches. A name that matches nothing is
//! ignored, so a list that is out of date costs only speed.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const HOT_FUNCTIONS: &str = "link/hot-functions.txt";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={HOT_FUNCTIONS}");
    if env::var("PROFILE")? != "release" {
        return Ok(());
    }
    let names = fs::read_to_string(HOT_FUNCTIONS)?;
    // Each function has a section of its own for its code, and another for its jump tables.
    let gather = |section: &str| {
        let inputs: String = names.lines().map(|name| format!("  *({section}.{name})\n")).collect();
        format!("SECTIONS {{ {section}.hot : {{\n{inputs}}} }} INSERT BEFORE {section};\n")
    };
    let script = PathBuf::from(env::var("OUT_DIR")?).join("hot-functions.ld");
    fs::write(&script, gather(".text") + &gather(".rodata"))?;
    if linker_takes(&script)? {
        println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    }
    Ok(())
}

/// Links an empty program as the agent will be linked. GNU ld and lld take the script, and gold and mold do not.
fn linker_takes(script: &Path) -> Result<bool, Box<dyn Error>> {
    let source = script.with_file_name("empty.rs");
    fs::write(&source, "fn main() {}")?;
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.arg(&source).arg("-o").arg(source.with_extension("")).args(["--target", &env::var("TARGET")?]);
    rustc.args(env::var("CARGO_ENCODED_RUSTFLAGS")?.split_terminator('\x1f'));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    Ok(rustc.arg(format!("-Clink-arg=-T{}", script.display())).status()?.success())
}
