//! `cargo xtask demo`: from a checkout to a report and a flame graph.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::install::{find_program, runtimes};
use crate::privilege::as_root;
use crate::workspace;

/// Profiles `workloads/demo.js`.
pub fn run(sh: &Shell) -> Result<()> {
    let v8tap = workspace::build_v8tap(sh)?;
    let node = find_program(sh, "node").map_or_else(|| runtimes::main_node(sh), Ok)?;
    let program = workspace::root().join("xtask/workloads/demo.js");
    let out = workspace::fresh_output_dir(sh, "demo")?;
    let (recording, flame_graph) = (out.join("demo.v8tap"), out.join("flame.svg"));

    as_root(sh, &v8tap)
        .args(["record", "-o"])
        .arg(&recording)
        .arg("--")
        .args([node, program])
        .run()?;
    cmd!(sh, "{v8tap} export {recording} --format flamegraph -o {flame_graph}").run()?;
    println!("\nRecording:   {}", recording.display());
    println!("Flame graph: {} (open it in a browser)", flame_graph.display());
    Ok(())
}
