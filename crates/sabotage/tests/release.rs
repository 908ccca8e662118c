//! Builds a program from this crate's source in both ways, which takes a second where doorward takes minutes.

use std::path::Path;
use std::process::Command;

const VARIABLE: &str = "DOORWARD_SABOTAGE";

#[test]
fn a_release_build_neither_heeds_the_variable_nor_holds_its_name() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let (source, program) = (folder.join("sabotaged.rs"), folder.join("sabotaged"));
    let main = r#"fn main() { print!("{}", breaks("I1")) }"#;
    std::fs::write(&source, [include_str!("../src/lib.rs"), main].concat()).unwrap();
    for (level, is_debug) in [("0", true), ("3", false)] {
        let mut rustc = Command::new("rustc");
        rustc.args(["--edition=2024", &format!("-Copt-level={level}"), "-o"]).args([&program, &source]);
        assert!(rustc.status().unwrap().success());
        let said = Command::new(&program).env(VARIABLE, "I1").output().unwrap().stdout;
        let holds_name = String::from_utf8_lossy(&std::fs::read(&program).unwrap()).contains(VARIABLE);
        assert_eq!((said, holds_name), (is_debug.to_string().into_bytes(), is_debug));
    }
    assert!(!include_str!("../../../Cargo.toml").contains("debug-assertions"), "a profile would bring it back");
}
