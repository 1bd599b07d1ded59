//! End-to-end tests: they drive the binary against real runtimes, on the real kernel, as root.
//! `cargo xtask test` installs the runtimes and runs them.

mod chromium;
mod code_sources;
mod containers;
mod deopts;
mod deployments;
mod diff;
mod errors;
mod every_machine;
mod exports;
mod heap;
mod lifecycle;
mod live_logs;
mod logs;
mod native_code;
mod source_maps;
mod support;
mod views;
mod without_root;
