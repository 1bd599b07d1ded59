//! The daemon's own figures, for Prometheus.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::http::header::CONTENT_TYPE;
use foldhash::HashMap;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};
use rustix::time::ClockId;
use tokio::task::JoinHandle;

use crate::live::Flush;
use crate::process::nanoseconds;
use crate::profile::printable;
use crate::push::Progress;

const STALL_BUCKETS: [f64; 9] = [0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0];
/// The series of a service go this long after its last process, as containers never come back.
const SERVICE_LINGERS: Duration = Duration::from_mins(10);

type Label = [(&'static str, String); 1];
type Seconds = Counter<f64, AtomicU64>;

/// Handles, whose clones share their values.
#[derive(Clone)]
pub(super) struct Metrics {
    pub unwritten: Counter,
    pub history_bytes: Gauge,
    pub targets: Gauge,
    samples: Counter,
    lost: Counter,
    cut: Counter,
    unnamed: Counter,
    pushed: Family<Label, Counter>,
    refused: Family<Label, Counter>,
    push_failures: Family<Label, Counter>,
    backlog: Family<Label, Gauge>,
    loop_seconds: Family<Label, Seconds>,
    busy_seconds: Family<Label, Seconds>,
    utilization: Family<Label, Gauge<f64, AtomicU64>>,
    stalls: Family<Label, Histogram, fn() -> Histogram>,
    cpu_seconds: Seconds,
    resident_bytes: Gauge,
    open_files: Gauge,
    registry: Arc<Registry>,
    /// When each service last had a process.
    services: HashMap<Label, Instant>,
}

fn label(name: &'static str, value: &str) -> Label {
    [(name, printable(value).into())]
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::default();
        let to = &mut registry;
        let stalls = Family::<_, _, fn() -> Histogram>::new_with_constructor(|| {
            Histogram::new(STALL_BUCKETS)
        });
        to.register("v8tap_stall_seconds", "Stalls of event loops that have ended", stalls.clone());
        Self {
            samples: add(to, "v8tap_samples", "Samples taken"),
            lost: add(to, "v8tap_samples_lost", "Samples that the kernel had no room for"),
            cut: add(to, "v8tap_samples_cut", "Samples whose stack does not reach its root"),
            unnamed: add(to, "v8tap_samples_unnamed", "Samples with a frame that has no name"),
            unwritten: add(to, "v8tap_samples_unwritten", "Samples that the disk did not take"),
            targets: add(to, "v8tap_targets", "Processes being sampled"),
            history_bytes: add(to, "v8tap_history_bytes", "The size of the history"),
            pushed: add(to, "v8tap_push_samples", "Samples that a store has taken"),
            refused: add(
                to,
                "v8tap_push_refused_samples",
                "Samples that a store has refused for good",
            ),
            push_failures: add(to, "v8tap_push_failures", "Requests that failed and are retried"),
            backlog: add(to, "v8tap_push_backlog_bytes", "History that a store does not have yet"),
            loop_seconds: add(to, "v8tap_loop_seconds", "Time for which main loops were watched"),
            busy_seconds: add(
                to,
                "v8tap_loop_busy_seconds",
                "Time in which they were not waiting for work",
            ),
            utilization: add(
                to,
                "v8tap_loop_utilization",
                "The busy part of their last two seconds",
            ),
            cpu_seconds: add(to, "process_cpu_seconds", "The daemon's own CPU time"),
            resident_bytes: add(to, "process_resident_memory_bytes", "The daemon's own memory"),
            open_files: add(to, "process_open_fds", "The daemon's open descriptors"),
            stalls,
            services: HashMap::default(),
            registry: Arc::new(registry),
        }
    }

    pub fn count(&mut self, flush: &Flush) {
        for (counter, count) in [
            (&self.samples, flush.samples),
            (&self.lost, flush.lost),
            (&self.cut, flush.cut),
            (&self.unnamed, flush.unnamed),
        ] {
            counter.inc_by(count);
        }
        let mut services = HashMap::<_, (f64, f64)>::default();
        for activity in flush
            .loops
            .iter()
            .filter(|activity| activity.watched > 0 || !activity.stalls.is_empty())
        {
            let service =
                label("service", activity.labels.as_ref().map_or("", |labels| &labels.service));
            let stalls = self.stalls.get_or_create_owned(&service);
            activity
                .stalls
                .iter()
                .for_each(|&nanoseconds| stalls.observe(nanoseconds as f64 / 1e9));
            let (watched, busy) = services.entry(service).or_default();
            *watched += activity.watched as f64 / 1e9;
            *busy += (activity.watched - activity.idle) as f64 / 1e9;
        }
        self.utilization.clear();
        for (service, (watched, busy)) in services {
            self.loop_seconds.get_or_create(&service).inc_by(watched);
            self.busy_seconds.get_or_create(&service).inc_by(busy);
            self.utilization.get_or_create(&service).set(busy / watched.max(f64::MIN_POSITIVE));
            self.services.insert(service, Instant::now());
        }
        for (service, _) in self.services.extract_if(|_, seen| seen.elapsed() > SERVICE_LINGERS) {
            self.loop_seconds.remove(&service);
            self.busy_seconds.remove(&service);
            self.stalls.remove(&service);
        }
    }

    pub fn count_push(&self, store: &str, progress: &Progress) {
        let store = &label("store", store);
        match *progress {
            Progress::Backlog(bytes) => {
                _ = self.backlog.get_or_create(store).set(bytes.cast_signed());
            }
            Progress::Sent(samples) => _ = self.pushed.get_or_create(store).inc_by(samples),
            Progress::Failed(_) => _ = self.push_failures.get_or_create(store).inc(),
            Progress::Refused(samples, _) => _ = self.refused.get_or_create(store).inc_by(samples),
        }
    }

    fn text(&self) -> String {
        self.cpu_seconds
            .inc_by(nanoseconds(ClockId::ProcessCPUTime) as f64 / 1e9 - self.cpu_seconds.get());
        if let Ok(myself) = procfs::process::Process::myself() {
            self.resident_bytes.set(
                myself
                    .statm()
                    .map_or(0, |pages| pages.resident * procfs::page_size())
                    .cast_signed(),
            );
            self.open_files.set(myself.fd_count().unwrap_or(0) as i64);
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("a string takes any text");
        text
    }

    /// Answers at `address` until the task is aborted.
    pub async fn serve(&self, address: SocketAddr) -> Result<JoinHandle<()>> {
        const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
        let listener = tokio::net::TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot serve metrics on {address}"))?;
        super::log::info(&format!("Metrics are at http://{}/metrics", listener.local_addr()?));
        let metrics = self.clone();
        let answer =
            axum::routing::get(async move || ([(CONTENT_TYPE, OPEN_METRICS)], metrics.text()));
        Ok(tokio::spawn(async {
            _ = axum::serve(listener, axum::Router::new().route("/metrics", answer)).await;
        }))
    }
}
