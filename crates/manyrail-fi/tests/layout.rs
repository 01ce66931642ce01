//! The checked-in bindings against the C headers: every size, offset and constant.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Each fact in the bindings, as a Rust expression and as a C one.
fn facts(bindings: &str) -> Vec<(String, String)> {
    let mut facts = Vec::new();
    let mut within = None;
    for line in bindings.lines() {
        let name_after = |prefix| line.strip_prefix(prefix)?.split([':', ' ']).next();
        if let Some(name) = name_after("pub const ") {
            facts.push((name.to_owned(), name.to_owned()));
        } else if let Some(name) = name_after("pub struct ") {
            facts.push((
                format!("size_of::<{name}>()"),
                format!("sizeof(struct {name})"),
            ));
            within = Some(name);
        } else if let (Some(name), Some(field)) = (within, name_after("    pub ")) {
            if !field.starts_with("_bindgen") {
                let in_c = field.trim_end_matches('_');
                facts.push((
                    format!("std::mem::offset_of!({name}, {field})"),
                    format!("offsetof(struct {name}, {in_c})"),
                ));
            }
        } else if line == "}" {
            within = None;
        }
    }
    facts
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {complaint}");
    String::from_utf8(output.stdout).unwrap()
}

fn output_of(folder: &Path, compiler: &[&str], file: &str, source: &str) -> String {
    fs::write(folder.join(file), source).unwrap();
    run((Command::new(compiler[0])
        .args(&compiler[1..])
        .args([file, "-o", "facts"]))
    .current_dir(folder));
    run(&mut Command::new(folder.join("facts")))
}

#[test]
#[ignore = "needs libfabric-dev and a C compiler; ci/test-mpi runs it"]
fn the_bindings_agree_with_the_headers() {
    let facts = facts(include_str!("../src/sys.rs"));
    assert!(facts.len() > 500, "only {} facts were read", facts.len());
    let mut rust = format!("#[path = \"{ROOT}/src/sys.rs\"] mod sys; use sys::*; fn main() {{\n");
    let mut c = format!("#include <stdio.h>\n#include \"{ROOT}/bindings.h\"\nint main(void) {{\n");
    for (in_rust, in_c) in &facts {
        writeln!(rust, r#"println!("{{}}", {in_rust} as u64);"#).unwrap();
        writeln!(c, r#"printf("%llu\n", (unsigned long long){in_c});"#).unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let ours = output_of(
        folder.path(),
        &["rustc", "--edition=2024"],
        "facts.rs",
        &(rust + "}"),
    );
    let theirs = output_of(folder.path(), &["cc"], "facts.c", &(c + "}"));
    assert_eq!(theirs.lines().count(), facts.len());
    for ((ours, theirs), (_, fact)) in ours.lines().zip(theirs.lines()).zip(&facts) {
        assert_eq!(ours, theirs, "{fact}");
    }
}
