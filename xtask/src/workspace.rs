//! The checkout, and cargo builds within it.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

/// The top folder of the checkout.
pub fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().expect("xtask is inside the workspace")
}

/// A shell whose working folder is the top of the checkout.
pub fn shell() -> Result<Shell> {
    let sh = Shell::new()?;
    sh.change_dir(root());
    Ok(sh)
}

/// Empties `target/NAME` for a task's outputs.
pub fn fresh_output_dir(sh: &Shell, name: &str) -> Result<PathBuf> {
    let dir = root().join("target").join(name);
    sh.remove_path(&dir)?;
    Ok(sh.create_dir(dir)?)
}

/// Runs `command` to its end, and returns the lines that it printed, which are shown as they come.
pub fn run_echoing(command: Cmd) -> Result<(ExitStatus, Vec<String>)> {
    let mut child = Command::from(command).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let mut lines = Vec::new();
    for line in BufReader::new(child.stdout.take().context("no pipe")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        println!("{line}");
        lines.push(line);
    }
    Ok((child.wait()?, lines))
}

/// Runs a cargo build and returns the file that it made of the cargo target `name`.
pub fn build_artifact(cargo: Cmd, name: &str) -> Result<PathBuf> {
    let output = Command::from(cargo.arg("--message-format=json-render-diagnostics"))
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "could not build {name}");
    // A binary is reported after the library of the same name.
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .map_while(Result::ok)
        .filter(|message| message["target"]["name"] == name)
        .filter_map(|message| message["filenames"][0].as_str().map(PathBuf::from))
        .last()
        .with_context(|| format!("cargo reported no file for {name}"))
}

/// Builds `v8tap` for this machine, optimised.
pub fn build_v8tap(sh: &Shell) -> Result<PathBuf> {
    let cargo = cmd!(sh, "cargo build --release --package v8tap --bin v8tap");
    build_artifact(cargo, "v8tap")
}
