//! The program's ring buffer, which a spare thread empties while the sampling thread is held up.
//!
//! Reading a target's memory or maps takes its `mmap_lock`. On a crowded machine, the threads that
//! hold that lock can wait seconds for a CPU.

use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use aya::maps::{MapData, RingBuf};
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::process::{getpriority_process, setpriority_process};
use v8tap_common::record::kind;
use zerocopy::{FromBytes, IntoBytes};

/// The sampling thread has this long to answer when the program calls for a drain.
const PATIENCE: Duration = Duration::from_millis(5);
/// The most that is set aside. Copies of stacks get only half, as a cut sample beats a lost one.
const MAX_ASIDE_BYTES: usize = 64 << 20;

pub(super) struct Ring {
    contents: Arc<Mutex<Contents>>,
    descriptor: OwnedFd,
    /// Closing it ends the spare thread.
    _lifeline: PipeWriter,
}

struct Contents {
    buffer: RingBuf<MapData>,
    /// Records that are older than those in `buffer`, as words so that they stay aligned.
    aside: Vec<Box<[u64]>>,
    aside_bytes: usize,
    drained: Instant,
}

impl Ring {
    pub fn new(buffer: RingBuf<MapData>) -> io::Result<Self> {
        // SAFETY: the buffer owns the descriptor, and outlives this line.
        let descriptor =
            unsafe { BorrowedFd::borrow_raw(buffer.as_raw_fd()) }.try_clone_to_owned()?;
        let (wakers, (hang_up, lifeline)) =
            (epoll::create(epoll::CreateFlags::CLOEXEC)?, io::pipe()?);
        for waker in [descriptor.as_fd(), hang_up.as_fd()] {
            epoll::add(&wakers, waker, EventData::new_u64(0), EventFlags::IN | EventFlags::ET)?;
        }
        let contents =
            Contents { buffer, aside: Vec::new(), aside_bytes: 0, drained: Instant::now() };
        let (contents, niceness) = (Arc::new(Mutex::new(contents)), getpriority_process(None)?);
        let lent = Arc::downgrade(&contents);
        std::thread::Builder::new().name("v8tap-spare".into()).spawn(move || {
            // `wakers` forgets a descriptor that is closed.
            let _kept_open = hang_up;
            let _ = setpriority_process(None, niceness);
            loop {
                let _ = epoll::wait(&wakers, &mut [std::mem::MaybeUninit::uninit()], None);
                let called = Instant::now();
                std::thread::sleep(PATIENCE);
                let Some(contents) = lent.upgrade() else { return };
                let mut contents = lock(&contents);
                if contents.drained < called {
                    contents.set_aside();
                }
            }
        })?;
        Ok(Self { contents, descriptor, _lifeline: lifeline })
    }

    /// Takes out every record, in order.
    pub fn drain(&self, mut read: impl FnMut(&[u8])) {
        let mut contents = lock(&self.contents);
        // Reading a long backlog takes a while, in which the spare thread may be needed again.
        while !contents.aside.is_empty() {
            let aside = std::mem::take(&mut contents.aside);
            drop(contents);
            for record in aside {
                read(record.as_bytes());
            }
            contents = lock(&self.contents);
        }
        while let Some(record) = contents.buffer.next() {
            read(&record);
        }
        (contents.aside_bytes, contents.drained) = (0, Instant::now());
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Contents {
    fn set_aside(&mut self) {
        while self.aside_bytes < MAX_ASIDE_BYTES
            && let Some(record) = self.buffer.next()
        {
            if self.aside_bytes < MAX_ASIDE_BYTES / 2
                || !record.starts_with(kind::STACK_PAGE.as_bytes())
            {
                self.aside_bytes += record.len();
                self.aside.extend(<[u64]>::ref_from_bytes(&record).map(Box::from));
            }
        }
    }
}

fn lock(contents: &Mutex<Contents>) -> MutexGuard<'_, Contents> {
    contents.lock().unwrap_or_else(PoisonError::into_inner)
}
