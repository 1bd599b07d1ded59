//! v8tap samples a running V8 process from the kernel, and says where its time goes.
//!
//! Data flows one way: each module imports only those declared above it. `docs/architecture.md`
//! follows one sample through them.

pub mod code_map;
pub mod disassembly;
pub mod duration;

pub mod profile;

pub mod process;

pub mod native;

pub mod v8;

pub mod event_loop;
pub mod source_map;

pub mod resolver;

pub mod sampler;

pub mod output;

pub mod recording;

pub mod input;
pub mod live;

pub mod report;

pub mod annotate;
pub mod export;

pub mod diff;
pub mod doctor;
pub mod push;

pub mod daemon;
pub mod top;
pub mod web;

pub mod cli;

/// Property tests are quick, and the same in every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config {
        cases: 200,
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        ..Config::default()
    }
}
