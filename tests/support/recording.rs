//! A recording, as `export --format jsonl` gives it.

use serde::Deserialize;

pub struct Recording {
    pub samples: Vec<Sample>,
    /// What `record` and its command printed.
    pub stdout: String,
    pub stderr: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sample {
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub thread: String,
    pub service: Option<String>,
    pub unit: Option<String>,
    pub container: Option<String>,
    pub runtime: Option<String>,
    pub event: String,
    pub weight: u64,
    pub complete: bool,
    pub frames: Vec<Frame>,
}

#[derive(Debug, Deserialize)]
pub struct Frame {
    pub name: String,
    pub kind: String,
    pub file: Option<String>,
    pub function_line: Option<u32>,
    pub line: Option<u32>,
    pub column: Option<u32>,
    pub tier: Option<String>,
    #[serde(default)]
    pub inlined: bool,
    pub generated: Option<serde_json::Value>,
}

impl Sample {
    pub fn frame(&self, name: &str) -> Option<&Frame> {
        self.frames.iter().find(|frame| frame.name == name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.frame(name).is_some()
    }

    /// Whether these names are in the stack in this order, from the root to the leaf.
    pub fn passes_through(&self, names: &[&str]) -> bool {
        let mut frames = self.frames.iter().rev();
        names.iter().all(|name| frames.any(|frame| frame.name == *name))
    }

    /// The names of its JS and unknown frames, leaf first.
    pub fn js_names(&self) -> Vec<&str> {
        let is_js = |frame: &&Frame| matches!(frame.kind.as_str(), "js" | "unknown");
        self.frames.iter().filter(is_js).map(|frame| frame.name.as_str()).collect()
    }
}

impl Recording {
    /// The samples that have a frame of this name. There must be a fair number.
    #[track_caller]
    pub fn through(&self, name: &str) -> Vec<&Sample> {
        let found: Vec<_> = self.samples.iter().filter(|sample| sample.has(name)).collect();
        let example = self
            .samples
            .get(self.samples.len() / 2)
            .map(|sample| sample.frames.iter().map(|frame| &frame.name).collect::<Vec<_>>());
        assert!(
            found.len() >= 20,
            "{} of {} samples have `{name}`; one is {example:?}\n{}",
            found.len(),
            self.samples.len(),
            self.stderr
        );
        found
    }

    /// Checks the shares of `shares.cjs`.
    #[track_caller]
    pub fn assert_shares(&self, context: &str) {
        let counts = ["sixty", "thirty", "ten"].map(|name| self.through(name).len() as f64);
        let shares = counts.map(|count| count * 100.0 / counts.iter().sum::<f64>());
        let close = shares
            .iter()
            .zip([60.0, 30.0, 10.0])
            .all(|(share, expected)| (share - expected).abs() <= 3.0);
        assert!(close, "{context}: the shares are {shares:?}");
    }
}

/// Checks that `holds` for at least this share of `samples`, and that there are some.
#[track_caller]
pub fn assert_share<'a>(
    samples: impl IntoIterator<Item = &'a Sample>,
    least: f64,
    context: &str,
    holds: impl Fn(&Sample) -> bool,
) {
    let (good, bad): (Vec<_>, Vec<_>) = samples.into_iter().partition(|sample| holds(sample));
    let (count, example) = (good.len() + bad.len(), bad.get(bad.len() / 2));
    assert!(
        count > 0 && good.len() as f64 >= least * count as f64,
        "{context}: true of {} of {count}, but not of {example:?}",
        good.len()
    );
}
