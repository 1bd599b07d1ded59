//! Sends a daemon's history to a profile store. It reads from the disk, on a thread of its own, so an
//! outage loses nothing and holds up nothing.

mod client;
mod pyroscope;
mod tail;

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
pub use client::Destination;
use client::{Client, Failure};
use tail::Tail;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_mins(2);

/// How pushing goes.
#[derive(Debug)]
pub enum Progress {
    /// So many bytes of the history have not been sent.
    Backlog(u64),
    /// The store has taken so many samples.
    Sent(u64),
    /// It has not, for this reason, and will be asked again.
    Failed(String),
    /// It never will take these samples, for this reason.
    Refused(u64, String),
}

/// A thread that pushes to one store. Once this is dropped, it stops where it is.
pub struct Pusher {
    last_round: Sender<()>,
    thread: JoinHandle<()>,
}

impl Pusher {
    /// Starts pushing the history in `folder`, from where the last push to `destination` ended or
    /// else from the next part, once the threads of `earlier` pushers have ended.
    pub fn start(
        folder: &Path,
        destination: Destination,
        earlier: std::sync::Arc<Vec<JoinHandle<()>>>,
        tell: impl Fn(Progress) + Send + 'static,
    ) -> Result<Self> {
        let cursor = folder.join(format!("push-{:08x}.cursor", destination.fingerprint()));
        Tail::mark_start(folder, &cursor);
        let ((last_round, orders), folder, client) =
            (mpsc::channel(), folder.to_owned(), Client::new(destination)?);
        let thread = std::thread::spawn(move || {
            while !earlier.iter().all(JoinHandle::is_finished) {
                std::thread::sleep(Duration::from_millis(50));
            }
            drop(earlier);
            push(folder, cursor, &client, &orders, &tell);
        });
        Ok(Self { last_round, thread })
    }

    /// Stops it: at once, or after it has tried once to `finish` what is left.
    pub fn stop(self, finish: bool) -> JoinHandle<()> {
        if finish {
            let _ = self.last_round.send(());
        }
        self.thread
    }
}

fn push(
    folder: PathBuf,
    cursor: PathBuf,
    client: &Client,
    orders: &Receiver<()>,
    tell: &impl Fn(Progress),
) {
    let (mut tail, interval) = (Tail::new(folder, cursor), client.destination.interval.0);
    let (mut wait, mut retry, mut unsent, mut ending) = (interval, FIRST_RETRY, None, false);
    loop {
        match orders.recv_timeout(wait) {
            Ok(()) if unsent.is_none() => ending = true,
            Err(RecvTimeoutError::Timeout) => {}
            _ if ending && wait.is_zero() => {}
            _ => return,
        }
        let batch = unsent.take().or_else(|| {
            tail.next(interval)
                .map(|profile| (profile.samples.len() as u64, client.encode(profile)))
        });
        wait = match batch.map(|(samples, body)| (client.send(&body), samples, body)) {
            None => interval,
            Some((Err(Failure { reason, retry_after, is_final: false }), samples, body)) => {
                tell(Progress::Failed(reason));
                unsent = Some((samples, body));
                // A fleet that has lost its store together should not come back together.
                let jitter = retry
                    .mul_f64(f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX) / 4.0);
                let longer = (retry * 2).min(LONGEST_RETRY);
                (std::mem::replace(&mut retry, longer) + jitter).max(retry_after)
            }
            Some((result, samples, _)) => {
                tell(result.map_or_else(
                    |failure| Progress::Refused(samples, failure.reason),
                    |()| Progress::Sent(samples),
                ));
                tail.commit();
                retry = FIRST_RETRY;
                Duration::ZERO
            }
        };
        tell(Progress::Backlog(tail.backlog()));
    }
}
