//! Has the linker put the functions of `link/hot-functions.txt` side by side in a release build.
//!
//! An agent wakes with cold caches, and pays for each page of code that it touches. A name that matches nothing is
//! ignored, so a list that is out of date costs only speed.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

const HOT_FUNCTIONS: &str = "link/hot-functions.txt";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={HOT_FUNCTIONS}");
    // Rust's default linkers, GNU ld and lld, take such a script. gold and mold do not.
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS")?;
    let has_own_linker = ["fuse-ld", "ld-path"].iter().any(|flag| flags.contains(flag));
    if env::var("PROFILE")? != "release" || has_own_linker {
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
    println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    Ok(())
}
