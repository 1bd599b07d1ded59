//! The man pages and the shell completions that a package installs.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "v8tap"),
    (Shell::Zsh, "zsh/vendor-completions", "_v8tap"),
    (Shell::Fish, "fish/vendor_completions.d", "v8tap.fish"),
];

pub(super) fn write(prefix: &Path) -> io::Result<()> {
    let folder = |name| fs::create_dir_all(prefix.join(name)).map(|()| prefix.join(name));
    for (shell, place, name) in COMPLETIONS {
        clap_complete::generate(
            shell,
            &mut super::Command::command(),
            "v8tap",
            &mut File::create(folder(place)?.join(name))?,
        );
    }
    clap_mangen::generate_to(super::Command::command(), folder("man/man1")?)
}
