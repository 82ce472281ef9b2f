use std::fs;

fn cycles(source: &str) -> Vec<String> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("lib.rs"), source).unwrap();
    super::cycles_in(&directory.path().join("lib.rs")).unwrap()
}

#[test]
fn a_cycle_is_found_however_the_path_is_written() {
    for b in [
        "use crate::a::A;",
        "use super::{a::{self}}; fn f(_: a::A) {}",
        "use crate::a::make; fn f() { make(); }",
        "use crate::a::*;",
        "fn f(_: Vec<crate::a::A>) {}",
        "fn f() { println!(\"{:?}\", (super::a::A, 1)); }",
        "use crate::Renamed;",
        "use crate::A;",
    ] {
        let source = format!(
            "pub use a::A as Renamed; pub use a::*; mod a {{ use crate::b::B; struct A; fn make() {{}} }} mod b {{ struct B; {b} }}"
        );
        assert_eq!(cycles(&source), ["a uses b", "b uses a"], "{b}");
    }
}

#[test]
fn a_parent_may_not_call_a_child_that_uses_its_types() {
    let source = "mod a { struct A; fn f() { b::g() } mod b { use super::A; fn g() {} } }";
    assert_eq!(cycles(source), ["a uses a::b", "a::b uses a"]);
}

#[test]
fn two_folders_may_not_use_each_other_through_different_files() {
    let source = "mod a { mod x { use crate::b::x::X; } mod y { struct Y; } } mod b { mod x { struct X; } mod y { use crate::a::y::Y; } }";
    assert_eq!(cycles(source), ["a::x uses b::x", "b::y uses a::y"]);
}

#[test]
fn reexports_tests_and_variables_make_no_cycle() {
    for source in [
        "mod a { struct A; pub use b::B; mod b { use super::A; struct B; } }",
        "mod a { use crate::b::B; struct A; } mod b { struct B; #[cfg(test)] mod tests { use crate::a::A; } }",
        "mod a { struct A; fn f(b: u8) -> u8 { b } mod b { use super::A; } }",
        "mod a { fn f() { b::g() } mod b { pub(super) fn g() {} } }",
    ] {
        assert_eq!(cycles(source), [""; 0], "{source}");
    }
}
