//! Sampling through plain perf events, which any user may use on their own processes. The kernel
//! copies the registers and the top of the stack, and the whole walk is left to user space.

use anyhow::Result;
use foldhash::HashMap;
use perf_event_open_sys::bindings as sys;
use rustix::process::{Resource, getrlimit};
use v8tap_common::record::SampleHeader;
use zerocopy::{FromBytes, FromZeros};

use super::perf_event::{self, Scope};
use super::side_band::{Header, SideBand};
use super::{Event, EventKind, RawSample};
use crate::process::Process;

/// The kernel lets every user lock this much for each CPU, before it counts against their limit.
const FREE_BUFFER_BYTES: u64 = 512 << 10;
const MAX_BUFFER_BYTES: u64 = 8 << 20;
/// A record's size has 16 bits.
const MAX_STACK_BYTES: usize = 60 << 10;
/// A buffer holds at least this many samples.
const SAMPLES_IN_A_BUFFER: usize = 32;

/// The registers to sample, and where `pt_regs` has each of them.
#[cfg(target_arch = "x86_64")]
const REGISTERS: (u64, [u8; 17]) =
    (0xff_01ff, [10, 5, 11, 12, 13, 14, 4, 19, 16, 9, 8, 7, 6, 3, 2, 1, 0]);
#[cfg(target_arch = "aarch64")]
const REGISTERS: (u64, [u8; 33]) = ((1 << 33) - 1, {
    let (mut places, mut index) = ([0; 33], 0);
    while index < 33 {
        (places[index], index) = (index as u8, index + 1);
    }
    places
});

pub(super) struct Plain {
    pub lost: u64,
    /// Why eBPF is not used.
    pub reason: String,
    period: u64,
    stack_bytes: usize,
    sees_kernel: bool,
    thread_names: HashMap<u32, [u8; 16]>,
}

/// A change to the names of threads.
enum Naming {
    Named([u8; 16]),
    StartedBy(u32),
    Exited,
}

impl Plain {
    pub fn open(frequency: u32, reason: String) -> Result<(Self, SideBand)> {
        let cpus = perf_event::online_cpus()?.len() as u64;
        let allowed = getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX) / 2 / cpus;
        let buffer_bytes = 1 << allowed.clamp(FREE_BUFFER_BYTES, MAX_BUFFER_BYTES).ilog2();
        let stack_bytes = MAX_STACK_BYTES.min(buffer_bytes / SAMPLES_IN_A_BUFFER);

        let mut attributes = perf_event::timer(frequency);
        let fields = sys::PERF_SAMPLE_TID
            | sys::PERF_SAMPLE_CALLCHAIN
            | sys::PERF_SAMPLE_REGS_USER
            | sys::PERF_SAMPLE_STACK_USER;
        (attributes.sample_type, attributes.sample_regs_user) = (fields.into(), REGISTERS.0);
        attributes.sample_stack_user = stack_bytes as u32;
        attributes.set_exclude_callchain_user(1);
        // An event for children is off until they exec, so trying one samples nothing.
        let sees_kernel = perf_event::open(attributes, Scope::Children, None).is_ok();
        attributes.set_exclude_kernel((!sees_kernel).into());
        attributes.set_exclude_callchain_kernel((!sees_kernel).into());
        perf_event::open(attributes, Scope::Children, None)?;

        let period = perf_event::period(frequency);
        let plain = Self {
            lost: 0,
            reason,
            period,
            stack_bytes,
            sees_kernel,
            thread_names: HashMap::default(),
        };
        Ok((plain, SideBand::new(attributes, buffer_bytes)?))
    }

    pub fn limits(&self) -> String {
        let kernel = if self.sees_kernel { "" } else { "time in the kernel is not sampled, " };
        format!(
            "{}. Without eBPF, v8tap uses plain perf events: {kernel}stacks are cut at {} KiB, \
             short-lived functions may be <unknown>, and each sample costs the target more",
            self.reason,
            self.stack_bytes >> 10
        )
    }

    pub fn name_threads(&mut self, process: &Process) {
        for thread in process.threads() {
            self.thread_names.insert(thread, padded(process.thread_name(thread).as_bytes()));
        }
    }

    pub fn drain(&mut self, side_band: &mut SideBand, events: &mut Vec<Event>) {
        let mut namings = Vec::new();
        side_band.drain(events, |header, body| {
            namings.extend(naming(header, body));
            match header.kind {
                sys::PERF_RECORD_SAMPLE => return self.sample(<[u64]>::ref_from_bytes(body).ok()?),
                sys::PERF_RECORD_LOST => self.lost += <[u64; 2]>::read_from_prefix(body).ok()?.0[1],
                _ => {}
            }
            None
        });
        events.sort_by_key(|event| event.time);
        namings.sort_by_key(|&(time, ..)| time);
        let mut namings = namings.into_iter().peekable();
        for event in events {
            while let Some((_, thread, naming)) = namings.next_if(|&(time, ..)| time <= event.time)
            {
                self.rename(thread, &naming);
            }
            if let EventKind::Sample(sample) = &mut event.kind {
                sample.header.thread_name =
                    self.thread_names.get(&sample.header.tid).copied().unwrap_or_default();
            }
        }
        namings.for_each(|(_, thread, naming)| self.rename(thread, &naming));
    }

    fn rename(&mut self, thread: u32, naming: &Naming) {
        let name = match naming {
            Naming::Named(name) => Some(*name),
            Naming::StartedBy(parent) => self.thread_names.get(parent).copied(),
            Naming::Exited => None,
        };
        self.thread_names.remove(&thread);
        self.thread_names.extend(name.map(|name| (thread, name)));
    }

    fn sample(&self, words: &[u64]) -> Option<Event> {
        let ([ids, time, kernel_frames], rest) = words.split_first_chunk()?;
        let (kernel, rest) = rest.split_at_checked(*kernel_frames as usize)?;
        let mut header = SampleHeader::new_zeroed();
        (header.pid, header.tid, header.time, header.period) =
            (*ids as u32, (ids >> 32) as u32, *time, self.period);
        // The largest numbers mark which side the addresses after them are from.
        let kernel =
            kernel.iter().copied().filter(|&address| address < sys::PERF_CONTEXT_MAX).collect();
        let mut sample = RawSample { header, kernel, user: Vec::new(), copy: None };

        // A thread that has no user stack has no registers.
        if let Some((1.., rest)) = rest.split_first() {
            let (registers, [_, stack @ .., copied]) = rest.split_at_checked(REGISTERS.1.len())?
            else {
                return None;
            };
            let header = &mut sample.header;
            for (&place, &value) in REGISTERS.1.iter().zip(registers) {
                header.registers[usize::from(place)] = value;
            }
            sample.set_stack(stack.get(..*copied as usize / 8)?.into());
        }
        Some(Event {
            time: *time,
            pid: sample.header.pid,
            kind: EventKind::Sample(Box::new(sample)),
        })
    }
}

/// When a record changes the name of a thread, which, and how.
fn naming(header: &Header, body: &[u8]) -> Option<(u64, u32, Naming)> {
    let ((_, time), (ids, _)) =
        (u64::read_from_suffix(body).ok()?, <[u32; 4]>::read_from_prefix(body).ok()?);
    match header.kind {
        sys::PERF_RECORD_COMM => Some((time, ids[1], Naming::Named(padded(&body[8..])))),
        sys::PERF_RECORD_FORK => Some((time, ids[2], Naming::StartedBy(ids[3]))),
        sys::PERF_RECORD_EXIT => Some((time, ids[2], Naming::Exited)),
        _ => None,
    }
}

pub(super) fn padded(name: &[u8]) -> [u8; 16] {
    std::array::from_fn(|index| name.get(index).copied().unwrap_or(0))
}
