//! Other processes use the same SQLite files: runs, `doorward log`, and an operator's backup.

use std::process::Command;

use store::Database;

#[test]
fn a_second_connection_leaves_the_lock_of_the_first_in_force() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("shared.sqlite");
    let write_elsewhere = || {
        let script = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN IMMEDIATE')";
        String::from_utf8(Command::new("python3").args(["-c", script]).arg(&file).output().unwrap().stderr).unwrap()
    };
    let mut first = Database::sqlite(&file).unwrap();
    first.script("CREATE TABLE numbers (number); BEGIN IMMEDIATE").unwrap();
    let _second = Database::sqlite(&file).unwrap();
    assert!(write_elsewhere().contains("database is locked"));
    first.script("COMMIT").unwrap();
    assert_eq!(write_elsewhere(), "");
}
