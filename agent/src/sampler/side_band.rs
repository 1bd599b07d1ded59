//! The kernel's records of the targets' mappings, forks and execs.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{self as sys, perf_event_mmap_page};
use zerocopy::FromBytes;

use super::perf_event::{self, Scope};
use super::{Event, EventKind};
use crate::process::{FileId, Mapping, now};

const BUFFER_BYTES: usize = 128 << 10;

#[derive(FromBytes)]
#[repr(C)]
struct Header {
    kind: u32,
    misc: u16,
    size: u16,
}

#[derive(FromBytes)]
#[repr(C)]
struct Mmap {
    pid: u32,
    tid: u32,
    address: u64,
    length: u64,
    offset: u64,
    major: u32,
    minor: u32,
    inode: u64,
    rest: [u64; 2],
}

/// One buffer for each CPU, which all of that CPU's events share.
pub(super) struct SideBand {
    buffers: Vec<(u32, Option<Buffer>)>,
    events: Vec<OwnedFd>,
}

struct Buffer {
    owner: OwnedFd,
    memory: MmapRaw,
}

impl SideBand {
    pub fn new() -> Result<Self> {
        Ok(Self {
            buffers: perf_event::online_cpus()?.into_iter().map(|cpu| (cpu, None)).collect(),
            events: Vec::new(),
        })
    }

    pub fn watch(&mut self, scope: Scope) -> Result<()> {
        let mut attributes = perf_event::software(sys::PERF_COUNT_SW_DUMMY);
        attributes.sample_type = sys::PERF_SAMPLE_TIME.into();
        attributes.clockid = libc::CLOCK_MONOTONIC;
        attributes.set_use_clockid(1);
        attributes.set_sample_id_all(1);
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        attributes.set_comm(1);
        attributes.set_comm_exec(1);
        attributes.set_task(1);
        for (cpu, buffer) in &mut self.buffers {
            let Some(event) = perf_event::open(attributes, scope, Some(*cpu))? else { break };
            if let Some(Buffer { owner, .. }) = buffer {
                perf_event::share_buffer(&event, owner)?;
                self.events.push(event);
            } else {
                let memory = MmapOptions::new()
                    .len(rustix::param::page_size() + BUFFER_BYTES)
                    .map_raw(&event);
                let memory = memory
                    .context("cannot map a perf buffer: raise `ulimit -l`, or add CAP_IPC_LOCK")?;
                *buffer = Some(Buffer { owner: event, memory });
            }
        }
        Ok(())
    }

    pub fn drain(&mut self, events: &mut Vec<Event>) {
        for buffer in self.buffers.iter().filter_map(|(_, buffer)| buffer.as_ref()) {
            let bytes = buffer.take();
            // The kernel reports a loss only with the next record that fits.
            if bytes.len() > BUFFER_BYTES - 8192 {
                events.push(Event { time: now(), pid: 0, kind: EventKind::Overflow });
            }
            let mut rest = &bytes[..];
            while let Ok((header, _)) = Header::read_from_prefix(rest)
                && let Some((record, after)) =
                    rest.split_at_checked(usize::from(header.size).max(size_of::<Header>()))
            {
                events.extend(parse(&header, &record[size_of::<Header>()..]));
                rest = after;
            }
        }
    }
}

impl Buffer {
    /// Takes out all that the kernel has written.
    fn take(&self) -> Vec<u8> {
        let control = self.memory.as_mut_ptr().cast::<()>().cast::<perf_event_mmap_page>();
        // SAFETY: the mapping begins with the control page, whose two counters are made for this.
        let (head, tail) = unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*control).data_head),
                AtomicU64::from_ptr(&raw mut (*control).data_tail),
            )
        };
        let (from, to) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        let (start, length) =
            (from as usize % BUFFER_BYTES, BUFFER_BYTES.min((to - from) as usize));
        let before_wrap = length.min(BUFFER_BYTES - start);
        let bytes = [(start, before_wrap), (0, length - before_wrap)].map(|(start, length)| {
            // SAFETY: the range is inside the data pages, and the kernel leaves it alone until the
            // tail moves past it.
            unsafe {
                std::slice::from_raw_parts(
                    self.memory.as_ptr().add(self.memory.len() - BUFFER_BYTES + start),
                    length,
                )
            }
        });
        let bytes = bytes.concat();
        tail.store(to, Ordering::Release);
        bytes
    }
}

fn parse(header: &Header, body: &[u8]) -> Option<Event> {
    let (body, time) = u64::read_from_suffix(body).ok()?;
    let ([pid, parent], _) = <[u32; 2]>::read_from_prefix(body).ok()?;
    let kind = match header.kind {
        sys::PERF_RECORD_MMAP2 => {
            let (mmap, path) = Mmap::read_from_prefix(body).ok()?;
            let path = std::ffi::CStr::from_bytes_until_nul(path).ok()?.to_string_lossy();
            let file = FileId { device: (mmap.major, mmap.minor), inode: mmap.inode };
            EventKind::Mapped(Mapping::new(
                mmap.address..mmap.address + mmap.length,
                mmap.offset,
                file,
                &path,
            ))
        }
        sys::PERF_RECORD_FORK if pid != parent => EventKind::ForkedFrom(parent),
        sys::PERF_RECORD_COMM if u32::from(header.misc) & sys::PERF_RECORD_MISC_COMM_EXEC != 0 => {
            EventKind::Executed
        }
        _ => return None,
    };
    Some(Event { time, pid, kind })
}
