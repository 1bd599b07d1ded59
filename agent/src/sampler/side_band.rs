//! The kernel's records of the targets' mappings, forks and execs, and without eBPF their samples.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr, perf_event_mmap_page};
use rustix::param::page_size;
use zerocopy::FromBytes;

use super::perf_event::{self, Scope};
use super::{Event, EventKind};
use crate::process::{FileId, Mapping, now};

/// Enough for the mappings of a few hundred libraries between two drains.
pub(super) const BUFFER_BYTES: usize = 128 << 10;

#[derive(FromBytes)]
#[repr(C)]
pub(super) struct Header {
    pub kind: u32,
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
    attributes: perf_event_attr,
    buffer_bytes: usize,
}

struct Buffer {
    owner: OwnedFd,
    memory: MmapRaw,
}

impl SideBand {
    /// Adds these records to an event that has `attributes`. `buffer_bytes` is a power of two.
    pub fn new(mut attributes: perf_event_attr, buffer_bytes: usize) -> Result<Self> {
        attributes.sample_type |= u64::from(sys::PERF_SAMPLE_TIME);
        attributes.clockid = libc::CLOCK_MONOTONIC;
        attributes.set_use_clockid(1);
        attributes.set_sample_id_all(1);
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        attributes.set_comm(1);
        attributes.set_comm_exec(1);
        attributes.set_task(1);
        let buffers = perf_event::online_cpus()?.into_iter().map(|cpu| (cpu, None)).collect();
        Ok(Self { buffers, events: Vec::new(), attributes, buffer_bytes })
    }

    pub fn watch(&mut self, scope: Scope) -> Result<()> {
        for (cpu, buffer) in &mut self.buffers {
            let Some(event) = perf_event::open(self.attributes, scope, Some(*cpu))? else { break };
            if let Some(Buffer { owner, .. }) = buffer {
                perf_event::share_buffer(&event, owner)?;
                self.events.push(event);
            } else {
                let memory =
                    MmapOptions::new().len(page_size() + self.buffer_bytes).map_raw(&event);
                let memory = memory
                    .context("cannot map a perf buffer: raise `ulimit -l`, or add CAP_IPC_LOCK")?;
                *buffer = Some(Buffer { owner: event, memory });
            }
        }
        Ok(())
    }

    pub fn is_watching(&self) -> bool {
        self.buffers.iter().any(|(_, buffer)| buffer.is_some())
    }

    /// Stops every event, in the threads that have inherited it too.
    pub fn stop(&self) {
        let owners = self.buffers.iter().filter_map(|(_, buffer)| Some(&buffer.as_ref()?.owner));
        owners.chain(&self.events).for_each(perf_event::disable);
    }

    /// Adds what has happened to `events`. `other` sees each record first, and may make one too.
    pub fn drain(
        &mut self,
        events: &mut Vec<Event>,
        mut other: impl FnMut(&Header, &[u8]) -> Option<Event>,
    ) {
        for buffer in self.buffers.iter().filter_map(|(_, buffer)| buffer.as_ref()) {
            let bytes = buffer.take();
            // The kernel reports a loss only with the next record that fits.
            if bytes.len() > self.buffer_bytes / 16 * 15 {
                events.push(Event { time: now(), pid: 0, kind: EventKind::Overflow });
            }
            let mut rest = &bytes[..];
            while let Ok((header, _)) = Header::read_from_prefix(rest)
                && let Some((record, after)) =
                    rest.split_at_checked(usize::from(header.size).max(size_of::<Header>()))
            {
                let body = &record[size_of::<Header>()..];
                events.extend(other(&header, body).or_else(|| parse(&header, body)));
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
        let size = self.memory.len() - page_size();
        let (from, to) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        let (start, length) = (from as usize % size, size.min((to - from) as usize));
        let before_wrap = length.min(size - start);
        let bytes = [(start, before_wrap), (0, length - before_wrap)].map(|(start, length)| {
            // SAFETY: the range is inside the data pages, and the kernel leaves it alone until the
            // tail moves past it.
            unsafe {
                std::slice::from_raw_parts(self.memory.as_ptr().add(page_size() + start), length)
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
