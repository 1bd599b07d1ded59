//! The `v8tap` command.

fn main() -> std::process::ExitCode {
    v8tap::cli::main()
}
