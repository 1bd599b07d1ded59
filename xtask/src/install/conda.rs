//! Packages from conda-forge, through conda's own `py-rattler`, which needs only Python.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use super::{cache, pip};
use crate::workspace;

const RATTLER: &str = "py-rattler==0.30.0";

/// The cache's folder `name`, as a conda prefix that holds `spec`.
pub fn prefix(sh: &Shell, name: &str, spec: &str) -> Result<PathBuf> {
    cache::entry(sh, name, spec, |dir| {
        let python = pip::python(sh, "rattler", RATTLER)?;
        let script = workspace::root().join("xtask/scripts/conda_install.py");
        let install = cmd!(sh, "{python} {script} {dir} {spec}");
        let downloads = cache::root()?.join("conda-downloads");
        Ok(install.env("RATTLER_CACHE_DIR", downloads).run()?)
    })
}
