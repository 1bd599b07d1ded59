//! Packages from npm.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use super::{cache, find_program, push_path, runtimes};

/// The cache's folder `name`, with `packages` in its `node_modules`.
pub fn project(sh: &Shell, name: &str, packages: &[&str]) -> Result<PathBuf> {
    cache::entry(sh, name, &packages.join(" "), |dir| {
        let options = ["--ignore-scripts", "--no-audit", "--no-fund"];
        with_npm(sh, || {
            let install = cmd!(sh, "npm install --prefix {dir} {options...} {packages...}");
            Ok(install.arg("--loglevel=error").run()?)
        })
    })
}

/// The cache's folder `name`, with the files of `package` alone, whatever machine it is for.
pub fn unpacked(sh: &Shell, name: &str, package: &str) -> Result<PathBuf> {
    cache::entry(sh, name, package, |dir| {
        let _in_dir = sh.push_dir(dir);
        let pack = || Ok(cmd!(sh, "npm pack --loglevel=error {package}").read()?);
        let archive = with_npm(sh, pack)?;
        cmd!(sh, "tar -xf {archive} --strip-components=1 --no-same-owner").run()?;
        Ok(sh.remove_path(archive)?)
    })
}

/// Runs `action` with npm on the `PATH`: the user's, or the one in conda-forge's node.
fn with_npm<T>(sh: &Shell, action: impl FnOnce() -> Result<T>) -> Result<T> {
    let _no_notices = sh.push_env("npm_config_update_notifier", "false");
    if find_program(sh, "npm").is_some() {
        return action();
    }
    let node = runtimes::conda_node(sh)?;
    let _path = push_path(sh, &node.join("bin"))?;
    action()
}
