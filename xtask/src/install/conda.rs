//! Packages from conda-forge, through conda's own `py-rattler`, which needs only Python.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use super::{apt, cache};
use crate::workspace;

const RATTLER: &str = "py-rattler==0.30.0";

/// The cache's folder `name`, as a conda prefix that holds `spec`.
pub fn prefix(sh: &Shell, name: &str, spec: &str) -> Result<PathBuf> {
    cache::entry(sh, name, spec, |dir| {
        let python = python_with_rattler(sh)?;
        let script = workspace::root().join("xtask/scripts/conda_install.py");
        let install = cmd!(sh, "{python} {script} {dir} {spec}");
        let downloads = cache::root()?.join("conda-downloads");
        Ok(install.env("RATTLER_CACHE_DIR", downloads).run()?)
    })
}

fn python_with_rattler(sh: &Shell) -> Result<PathBuf> {
    let venv = cache::entry(sh, "rattler", RATTLER, |dir| {
        // Debian's Python lacks this module until `python3-venv` is installed.
        let probe = cmd!(sh, "python3 -c 'import ensurepip'");
        if probe.quiet().ignore_stderr().run().is_err() {
            apt::install(sh, &["python3-venv", "ca-certificates"])?;
        }
        cmd!(sh, "python3 -m venv {dir}").run()?;
        Ok(cmd!(sh, "{dir}/bin/pip install --quiet {RATTLER}").run()?)
    })?;
    Ok(venv.join("bin/python"))
}
