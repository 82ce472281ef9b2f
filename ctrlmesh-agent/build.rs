//! Links a release with `cold.ld`, which keeps an idle agent's resident memory low.

use std::env;

fn main() {
    let variable = |name: &str| env::var(name).unwrap_or_default();
    // lld and GNU ld take the script. Another linker that the user has chosen may not.
    let has_usual_linker = !variable("CARGO_ENCODED_RUSTFLAGS").contains("-ld");
    if variable("PROFILE") == "release" && has_usual_linker {
        println!("cargo::rustc-link-arg-bins=-T{}/cold.ld", variable("CARGO_MANIFEST_DIR"));
    }
    println!("cargo::rerun-if-changed=cold.ld");
}
