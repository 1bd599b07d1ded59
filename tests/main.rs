//! End-to-end tests: they drive the binary against real runtimes, on the real kernel, as root.
//! `cargo xtask test` installs the runtimes and runs them.

mod code_sources;
mod containers;
mod deployments;
mod errors;
mod every_machine;
mod heap;
mod lifecycle;
mod native_code;
mod source_maps;
mod support;
mod views;
mod without_root;
