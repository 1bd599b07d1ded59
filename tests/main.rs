//! End-to-end tests: they drive the binary against real runtimes, on the real kernel, as root.
//! `cargo xtask test` installs the runtimes and runs them.

mod code_sources;
mod containers;
mod errors;
mod every_machine;
mod lifecycle;
mod native_code;
mod support;
mod views;
