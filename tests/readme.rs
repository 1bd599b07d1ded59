//! The README's first commands, as they are written.

use std::os::unix::fs::symlink;

use crate::support::{NODE, Scratch, get, runtime, v8tap_binary};

#[test]
fn commands_lead_to_a_report_a_flame_graph_and_the_page() {
    let block = include_str!("../README.md").split("```").nth(1).unwrap();
    let (install, commands) = block.trim_start_matches("sh\n").split_once('\n').unwrap();
    // That would be one more build of the binary that is under test.
    assert!(install.starts_with("cargo install --locked --path agent"));
    let scratch = Scratch::new();
    std::fs::create_dir(scratch.path("bin")).unwrap();
    symlink(v8tap_binary(), scratch.path("bin/v8tap")).unwrap();
    symlink(runtime(NODE), scratch.path("bin/node")).unwrap();
    std::fs::write(scratch.path("server.js"), "import('./service.cjs')").unwrap();

    let mut shell = scratch.shell(&format!("set -e; PATH=$PWD/bin:$PATH\n{commands}"), &[]);
    shell.prints("Hottest functions");
    let link = shell.prints("http://");
    assert!(get(&format!("{link}api/flat"), "localhost").contains("divide"));
    assert!(
        std::fs::read_to_string(scratch.path("flame.svg")).unwrap().contains("<title>divide /")
    );
}
