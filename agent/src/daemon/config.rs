//! The daemon's config. `agent/package/v8tap.toml` shows every setting.

use std::io::Read;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use serde::Deserialize;
use toml::Spanned;

use super::rules::Rule;
use crate::duration::Written;
use crate::export::Format;
use crate::live::{Appetite, Sampling, Threshold};
use crate::push::Destination;
use crate::resolver;
use crate::sampler::{TimerPlacement, Trigger};

const MAX_BYTES: u64 = 1 << 20;
const FREQUENCY: u32 = 99;
/// Code gets a listing in each segment, so only that which takes a third of a second does.
const HOT_SAMPLES_IN_A_SECOND: u32 = 3;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Config {
    frequency: Option<Spanned<u32>>,
    keep_source: bool,
    source_maps: bool,
    stall_threshold: Threshold,
    pub history: History,
    pub snapshots: Snapshots,
    pub metrics: Metrics,
    pub target: Vec<Rule>,
    pub push: Vec<Spanned<Destination>>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct History {
    pub max_age: Written,
    #[serde(deserialize_with = "history_size")]
    pub max_size: ByteSize,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Snapshots {
    pub window: Written,
    pub formats: Vec<Format>,
    pub on_stall: Option<Written>,
    pub min_interval: Written,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Metrics {
    pub listen: Option<SocketAddr>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            frequency: None,
            keep_source: false,
            source_maps: true,
            stall_threshold: Threshold::default(),
            history: History::default(),
            snapshots: Snapshots::default(),
            metrics: Metrics::default(),
            target: Vec::new(),
            push: Vec::new(),
        }
    }
}

impl Default for History {
    fn default() -> Self {
        Self { max_age: Written(Duration::from_hours(14 * 24)), max_size: ByteSize::gib(4) }
    }
}

impl Default for Snapshots {
    fn default() -> Self {
        let minutes = |count| Written(Duration::from_mins(count));
        Self { window: minutes(5), formats: Vec::new(), on_stall: None, min_interval: minutes(10) }
    }
}

/// A bare 500 would be bytes, and would have the history deleted.
fn history_size<'a, D: serde::Deserializer<'a>>(from: D) -> Result<ByteSize, D::Error> {
    let size = Some(ByteSize::deserialize(from)?).filter(|&size| size >= ByteSize::kb(64));
    size.ok_or_else(|| {
        serde::de::Error::custom("expected 64 kB or more, with a unit, as in \"4 GiB\"")
    })
}

impl Config {
    /// Reads the file at `path`, or gives the defaults.
    pub fn read(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let mut text = String::new();
        (std::fs::File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text)))
        .with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(
            text.len() as u64 <= MAX_BYTES,
            "{} is larger than 1 MiB, so it is no config",
            path.display()
        );
        Self::parse(&text, path.parent().unwrap_or(path)).map_err(|(at, message)| {
            let line = 1 + memchr::memchr_iter(b'\n', &text.as_bytes()[..at]).count();
            anyhow!("{}, line {line}: {message}", path.display())
        })
    }

    /// Fails with the offset of the fault.
    fn parse(text: &str, folder: &Path) -> Result<Self, (usize, String)> {
        let mut config: Self = toml::from_str(text).map_err(|error| {
            (error.span().map_or(0, |span| span.start), error.message().to_owned())
        })?;
        if let Some(wrong) = config
            .frequency
            .as_ref()
            .filter(|hertz| !(1..=Sampling::MAX_FREQUENCY).contains(hertz.get_ref()))
        {
            return Err((wrong.span().start, format!("expected 1 to {}", Sampling::MAX_FREQUENCY)));
        }
        let mut stores = std::collections::BTreeSet::new();
        for push in &mut config.push {
            let at = push.span().start;
            push.get_mut().check(folder).map_err(|error| (at, format!("{error:#}")))?;
            if !stores.insert(push.get_ref().fingerprint()) {
                return Err((at, "this store is listed twice".into()));
            }
        }
        Ok(config)
    }

    /// How to sample. `frequency` outranks the config's.
    pub fn sampling(&self, frequency: Option<u32>) -> Sampling {
        let frequency = frequency
            .or(self.frequency.as_ref().map(|hertz| *hertz.get_ref()))
            .unwrap_or(FREQUENCY);
        Sampling {
            frequency,
            triggers: vec![Trigger::CPU],
            timers: TimerPlacement::Cpu,
            no_heap: false,
            naming: resolver::Options {
                keep_source: self.keep_source,
                source_maps: self.source_maps,
                whole_scripts: false,
                hot_samples: frequency.div_ceil(HOT_SAMPLES_IN_A_SECOND),
            },
            stall_threshold: self.stall_threshold.0,
            appetite: Appetite::DAEMON,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packaged_file_changes_nothing_and_shows_the_defaults() {
        let text = include_str!("../../package/v8tap.toml");
        let describe = |text: &str| {
            let config = Config::parse(text, Path::new("/")).unwrap();
            format!("{:?}", (config.sampling(None), config.history, config.snapshots))
        };
        let defaults =
            text.split("# Examples").next().unwrap().replace("\n#", "\n").replace("\n ", "\n#");
        assert!(defaults.contains("\nmax_age = "));
        assert_eq!([describe(text), describe(&defaults)], [describe(""), describe("")]);
    }
}
