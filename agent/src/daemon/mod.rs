//! `v8tap daemon`: samples for weeks, into a history on disk.

mod config;
mod discovery;
mod log;
mod metrics;
mod rules;
mod snapshots;
mod store;

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use config::Config;
use discovery::Discovery;
use metrics::Metrics;
use sd_notify::NotifyState;
use store::Store;
use tokio::signal::unix::{SignalKind, signal};

use crate::live::{self, Feed};
use crate::push::{Progress, Pusher};

/// With the write and the sync after it, this keeps what a power cut loses under five seconds.
const FLUSH_INTERVAL: Duration = Duration::from_secs(2);
const DISCOVERY_INTERVAL: Duration = Duration::from_millis(500);
/// How long the last pushes may take. What they do not send, the next start does.
const LAST_PUSH_PATIENCE: Duration = Duration::from_secs(3);

/// How to run.
#[derive(Debug)]
pub struct Options {
    /// Where the history goes.
    pub folder: PathBuf,
    /// The processes to look at.
    pub pids: Vec<u32>,
    /// The control groups to look in. With neither, that is the whole host.
    pub cgroups: Vec<PathBuf>,
    /// Samples for each second of CPU time, whatever the config says.
    pub frequency: Option<u32>,
    /// The config.
    pub config: Option<PathBuf>,
}

struct Daemon {
    options: Options,
    config: Config,
    feed: Feed,
    discovery: Discovery,
    discovered: Instant,
    store: Store,
    snapshots: SyncSender<config::Snapshots>,
    stall_snapshot: Option<Instant>,
    pushers: Vec<Pusher>,
    metrics: Metrics,
    server: Option<tokio::task::JoinHandle<()>>,
}

/// Runs until SIGTERM or Ctrl-C.
pub fn run(options: Options) -> Result<()> {
    live::block_on(serve(options))
}

async fn serve(options: Options) -> Result<()> {
    let (mut snapshot, mut reload) =
        (signal(SignalKind::user_defined1())?, signal(SignalKind::hangup())?);
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (config, metrics) = (Config::read(options.config.as_deref())?, Metrics::new());
    let discovery = Discovery::new(&options.pids, &options.cgroups)?;
    let feed = Feed::new(&config.sampling(options.frequency))?;
    if let Some(reason) = feed.session.without_ebpf() {
        bail!("the daemon needs eBPF: {reason}");
    }
    feed.session.check_events()?;
    let (store, (snapshots, snapshot_thread)) =
        (Store::open(&options.folder, &metrics)?, snapshots::start(options.folder.clone()));
    let mut daemon = Daemon {
        options,
        config: Config::default(),
        feed,
        discovery,
        discovered: Instant::now(),
        store,
        snapshots,
        stall_snapshot: None,
        pushers: Vec::new(),
        metrics,
        server: None,
    };
    daemon.configure(config).await?;
    daemon.flush()?;
    notify(NotifyState::Ready);
    log::info(&format!("Ready: the history is in {}", daemon.options.folder.display()));
    loop {
        tokio::select! {
            () = daemon.feed.session.wait() => daemon.step()?,
            _ = snapshot.recv() => {
                daemon.feed.session.drain();
                daemon.flush()?;
                daemon.request_snapshot();
            }
            _ = reload.recv() => daemon.reload().await,
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    notify(NotifyState::Stopping);
    daemon.feed.session.finish();
    daemon.flush()?;
    daemon.store.close();
    let (pushers, deadline) = (
        daemon.pushers.into_iter().map(|pusher| pusher.stop(true)).collect::<Vec<_>>(),
        Instant::now() + LAST_PUSH_PATIENCE,
    );
    drop(daemon.snapshots);
    let _ = snapshot_thread.join();
    while !pushers.iter().all(std::thread::JoinHandle::is_finished) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// Without systemd, this does nothing.
fn notify(state: NotifyState) {
    let _ = sd_notify::notify(&[state]);
}

impl Daemon {
    fn step(&mut self) -> Result<()> {
        self.feed.session.drain();
        if self.discovered.elapsed() >= DISCOVERY_INTERVAL {
            self.discover()?;
        }
        if self.feed.flushed.elapsed() >= FLUSH_INTERVAL {
            self.flush()?;
            self.feed.session.maintain()?;
            notify(NotifyState::Watchdog);
        }
        Ok(())
    }

    fn discover(&mut self) -> Result<()> {
        self.discovery.round(&mut self.feed.session, &self.config.target);
        self.discovered = Instant::now();
        let targets = self.feed.session.pids().count() as i64;
        if self.metrics.targets.set(targets) != targets {
            notify(NotifyState::Status(&format!("Sampling {targets} processes")));
            if targets == 0 {
                // That takes the timers away until there is another.
                self.feed.session.resample(self.config.sampling(self.options.frequency))?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let flush = self.feed.flush()?;
        self.feed.session.notices.drain(..).for_each(|notice| log::warn(&notice));
        self.metrics.count(&flush);
        let longest = Duration::from_nanos(
            flush.loops.iter().map(|activity| activity.longest).max().unwrap_or(0),
        );
        if self.store.write(flush, self.config.history) {
            self.feed.start_segment();
        }
        let settings = &self.config.snapshots;
        if settings.on_stall.is_some_and(|limit| longest >= limit.0)
            && self.stall_snapshot.is_none_or(|last| last.elapsed() >= settings.min_interval.0)
        {
            log::info(&format!("Taking a snapshot after a stall of {} ms", longest.as_millis()));
            self.stall_snapshot = Some(Instant::now());
            self.request_snapshot();
        }
        Ok(())
    }

    fn request_snapshot(&self) {
        let (requests, settings) = (self.snapshots.clone(), self.config.snapshots.clone());
        let busy =
            || log::warn("No snapshot was written, as the disk is still busy with earlier work");
        if !self.store.then(move || requests.try_send(settings).unwrap_or_else(|_| busy())) {
            busy();
        }
    }

    async fn reload(&mut self) {
        notify(NotifyState::Reloading);
        let reloaded = async {
            let config = Config::read(self.options.config.as_deref())?;
            self.feed.session.drain();
            self.flush()?;
            // A new store starts at a new part, and no source text outlives the setting that kept it.
            self.feed.start_segment();
            self.configure(config).await
        };
        match reloaded.await {
            Ok(()) => log::info("Reloaded the config"),
            Err(error) => log::warn(&format!("The old config stays: {error:#}")),
        }
        notify(NotifyState::Ready);
    }

    /// Puts `config` into effect. What can fail comes before anything has changed.
    async fn configure(&mut self, config: Config) -> Result<()> {
        let moved = config.metrics.listen != self.config.metrics.listen;
        let mut server = None;
        if let Some(address) = config.metrics.listen.filter(|_| moved) {
            server = Some(self.metrics.serve(address).await?);
        }
        let resampled = self.feed.session.resample(config.sampling(self.options.frequency));
        resampled.inspect_err(|_| server.iter().for_each(tokio::task::JoinHandle::abort))?;
        if moved {
            std::mem::replace(&mut self.server, server).inspect(tokio::task::JoinHandle::abort);
        }
        let earlier =
            Arc::new(self.pushers.drain(..).map(|pusher| pusher.stop(false)).collect::<Vec<_>>());
        for destination in config.push.iter().map(|push| push.get_ref().clone()) {
            let name = destination.name();
            match Pusher::start(
                &self.options.folder,
                destination,
                earlier.clone(),
                self.push_listener(name.clone()),
            ) {
                Ok(pusher) => self.pushers.push(pusher),
                Err(error) => log::warn(&format!("cannot push to {name}: {error:#}")),
            }
        }
        self.config = config;
        self.discovery.forget();
        self.discover()
    }

    /// Counts how pushes go, and says when that changes.
    fn push_listener(&self, name: String) -> impl Fn(Progress) + Send + use<> {
        let (metrics, trouble) = (self.metrics.clone(), Cell::new(None));
        move |progress| {
            metrics.count_push(&name, &progress);
            let now = match &progress {
                Progress::Backlog(_) => return,
                Progress::Sent(_) => None,
                Progress::Failed(reason) => {
                    Some(format!("cannot push to {name}, and will try again: {reason}"))
                }
                Progress::Refused(_, reason) => {
                    Some(format!("{name} refused some samples for good: {reason}"))
                }
            };
            if trouble.replace(now.clone()) != now {
                now.map_or_else(
                    || log::info(&format!("Pushing to {name} works again")),
                    |message| log::warn(&message),
                );
            }
        }
    }
}
