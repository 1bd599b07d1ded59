//! End-to-end tests: they drive the binary against real runtimes, on the real kernel, as root.
//! `cargo xtask test` installs the runtimes and runs them.

mod annotate;
mod chromium;
mod code_sources;
mod containers;
mod daemon;
mod deopts;
mod deployments;
mod diff;
mod errors;
mod every_machine;
mod exports;
mod faults;
mod heap;
mod lifecycle;
mod limits;
mod live_logs;
mod logs;
mod native_code;
mod push;
mod readme;
mod source_maps;
mod stalls;
mod support;
mod top;
mod views;
mod web;
mod without_root;
