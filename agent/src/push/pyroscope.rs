//! The request of Pyroscope's `push.v1.PusherService`: pprof profiles, in series with labels.

use indexmap::IndexMap;
use prost::Message;

use crate::export::pprof;
use crate::profile::{Profile, Sample, Thread};

/// Pyroscope's default limits are 16,000 stacks and 4 MB for a profile.
const SAMPLES_IN_A_PROFILE: usize = 8000;

#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<Series>,
}

#[derive(Message)]
struct Series {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<LabelPair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

#[derive(Message)]
struct LabelPair {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct RawSample {
    #[prost(bytes, tag = "1")]
    pprof: Vec<u8>,
}

/// Each distinct set of labels is a series in the store, so pids and tids are not among them.
fn thread_labels(thread: &Thread) -> Vec<(&'static str, String)> {
    vec![("thread_name", thread.name.clone())]
}

pub(super) fn encode(profile: &Profile, host: &str) -> Vec<u8> {
    let mut groups = IndexMap::<_, Vec<&Sample>>::new();
    for sample in &profile.samples {
        groups
            .entry(profile.threads[sample.thread].labels.clone().unwrap_or_default())
            .or_default()
            .push(sample);
    }
    let series = groups.iter().map(|(labels, samples)| {
        let own = labels
            .pairs()
            .map(|(name, value)| (if name == "service" { "service_name" } else { name }, value));
        let pair =
            |(name, value): (&str, &str)| LabelPair { name: name.into(), value: value.into() };
        let pprof = |samples| {
            let mut pprof = Vec::new();
            pprof::write(profile, samples, thread_labels, &mut pprof)
                .expect("a vector takes every byte");
            RawSample { pprof }
        };
        Series {
            labels: [("__name__", "process_cpu"), ("hostname", host)]
                .into_iter()
                .chain(own)
                .map(pair)
                .collect(),
            samples: samples.chunks(SAMPLES_IN_A_PROFILE).map(pprof).collect(),
        }
    });
    PushRequest { series: series.collect() }.encode_to_vec()
}
