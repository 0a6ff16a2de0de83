use std::fs;

/// Writes `files` to a temporary crate, and returns each cycle's report with paths relative to `src`.
fn report_cycles(files: &[(&str, &str)]) -> Vec<String> {
    let directory = tempfile::tempdir().unwrap();
    let source_directory = directory.path().join("src");
    for (name, source) in files {
        let file = source_directory.join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, source).unwrap();
    }
    let cycles = super::check_crate(directory.path()).unwrap();
    let result = super::run(super::Args { crate_directories: vec![source_directory.clone()] });
    assert_eq!(result.is_ok(), cycles.is_empty(), "{result:?}");
    let prefix = format!("{}/", source_directory.display());
    cycles.iter().map(|cycle| cycle.to_string().replace(&prefix, "")).collect()
}

#[test]
fn reports_sibling_cycle_through_descendant() {
    let cycles = report_cycles(&[
        ("lib.rs", "mod a; mod b; mod c; use a::A;"),
        ("a.rs", "use crate::{b::B, c::C}; pub struct A(B, C);"),
        ("b/mod.rs", "mod inner; pub struct B;"),
        ("b/inner.rs", "fn convert(_: Vec<crate::a::A>) {}"),
        ("c.rs", "pub struct C;"),
    ]);
    let expected = "import cycle in `crate` among a, b:
  a -> b: a.rs uses crate::b::B
  b -> a: b/inner.rs uses crate::a::A";
    assert_eq!(cycles, [expected]);
}

#[test]
fn reports_parent_child_cycle() {
    let cycles = report_cycles(&[
        ("main.rs", "mod parent;"),
        ("parent.rs", "mod child; struct Config; fn start() { child::run() }"),
        ("parent/child.rs", "use super::*; pub fn run() { let _ = Config; }"),
    ]);
    let expected = "import cycle in `crate::parent` among child, self:
  child -> self: parent/child.rs uses Config
  self -> child: parent.rs uses child::run";
    assert_eq!(cycles, [expected]);
}

#[test]
fn reports_cycle_through_reexport() {
    let cycles = report_cycles(&[
        ("lib.rs", "mod a; mod b; pub use a::A as Renamed; pub(crate) use b::*;"),
        ("a.rs", "use crate::B; pub struct A;"),
        ("b.rs", "use super::Renamed; pub struct B;"),
    ]);
    let expected = "import cycle in `crate` among a, b:
  a -> b: a.rs uses crate::B
  b -> a: b.rs uses super::Renamed";
    assert_eq!(cycles, [expected]);
}

#[test]
fn accepts_acyclic_crate() {
    let cycles = report_cycles(&[
        (
            "lib.rs",
            "mod a; mod b; pub use a::A; pub(crate) use b::B; pub struct Root; fn double(a: u8) -> u8 { a * 2 }",
        ),
        ("a.rs", "use anyhow::anyhow; use crate::{B, Root}; pub struct A; fn fail() { anyhow!(); }"),
        ("b.rs", "pub(in crate::b) struct B; #[cfg(test)] mod tests { use crate::A; }"),
    ]);
    assert_eq!(cycles, [""; 0]);
}

#[test]
fn attributes_exported_macro_to_its_module() {
    let cycles = report_cycles(&[
        ("lib.rs", "mod a; mod macros; use a::A;"),
        ("a.rs", "crate::declare!(A);"),
        ("macros.rs", "#[macro_export] macro_rules! declare { ($name:ident) => { pub struct $name; } }"),
    ]);
    assert_eq!(cycles, [""; 0]);
}
