//! Python's packages.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use super::{apt, cache};

/// The Python of an environment, in the cache's folder `name`, that has `package`.
pub fn python(sh: &Shell, name: &str, package: &str) -> Result<PathBuf> {
    let venv = cache::entry(sh, name, package, |dir| {
        // Debian's Python lacks this module until `python3-venv` is installed.
        let probe = cmd!(sh, "python3 -c 'import ensurepip'");
        if probe.quiet().ignore_stderr().run().is_err() {
            apt::install(sh, &["python3-venv", "ca-certificates"])?;
        }
        cmd!(sh, "python3 -m venv {dir}").run()?;
        Ok(cmd!(sh, "{dir}/bin/pip install --quiet {package}").run()?)
    })?;
    Ok(venv.join("bin/python"))
}

/// The cache's folder `name`, with the files of `package` for `platform`, which `python` fetches.
pub fn unpacked(
    sh: &Shell,
    python: &Path,
    name: &str,
    package: &str,
    platform: &str,
) -> Result<PathBuf> {
    cache::entry(sh, name, package, |dir| {
        let install =
            cmd!(sh, "{python} -m pip install --quiet --no-deps --target {dir} {package}");
        Ok(install.args(["--platform", platform]).run()?)
    })
}
