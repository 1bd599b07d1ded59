//! Reads the program's ring buffer, and joins each sample with the stack copy sent before it.

use foldhash::HashMap;
use v8tap_common::arch::HOST;
use v8tap_common::frame::RawFrame;
use v8tap_common::identity::Identity;
use v8tap_common::record::{Handover, SampleHeader, StackPage, ThreadEvent, end, kind};
use v8tap_common::walk::Cursor;
use zerocopy::FromBytes;

use super::ring::Ring;
use super::{Event, EventKind};

/// A sample as the kernel took it.
#[derive(Debug)]
pub struct RawSample {
    /// Its fixed part.
    pub header: SampleHeader,
    /// Kernel addresses, leaf first.
    pub kernel: Vec<u64>,
    /// The user frames walked so far, leaf first.
    pub user: Vec<RawFrame>,
    /// What is needed to walk the rest, if the kernel could not.
    pub(super) copy: Option<StackCopy>,
}

#[derive(Debug)]
pub(super) struct StackCopy {
    pub cursor: Cursor,
    /// The address and the words of each piece, in order.
    pub pages: Vec<(u64, Vec<u64>)>,
    /// By the address of its `JSFunction`, the identity of each frame that the kernel found by guessing.
    pub guessed: HashMap<u64, Identity>,
}

impl RawSample {
    /// Leaves the whole walk to user space, on the `stack` from the registers' stack pointer up.
    pub(super) fn set_stack(&mut self, stack: Vec<u64>) {
        self.header.top.iter_mut().zip(&stack).for_each(|(top, &word)| *top = word);
        self.header.end = end::HANDED_OVER;
        let cursor = Cursor::at_leaf(HOST, &self.header.registers);
        self.copy = Some(StackCopy { pages: vec![(cursor.sp, stack)], ..StackCopy::new(cursor) });
    }
}

impl StackCopy {
    pub fn new(cursor: Cursor) -> Self {
        Self { cursor, pages: Vec::new(), guessed: HashMap::default() }
    }
}

pub(super) struct Records {
    pub ring: Ring,
    /// The copy that each CPU is sending.
    copies: HashMap<u32, StackCopy>,
}

impl Records {
    pub fn new(ring: Ring) -> Self {
        Self { ring, copies: HashMap::default() }
    }

    pub fn drain(&mut self, events: &mut Vec<Event>) {
        self.ring.drain(|record| events.extend(read(record, &mut self.copies)));
    }
}

fn read(record: &[u8], copies: &mut HashMap<u32, StackCopy>) -> Option<Event> {
    match u32::read_from_prefix(record).ok()?.0 {
        kind::HANDOVER => {
            let Handover { cpu, cursor, .. } = Handover::read_from_bytes(record).ok()?;
            copies.insert(cpu, StackCopy::new(cursor));
            None
        }
        kind::STACK_PAGE => {
            let page = StackPage::ref_from_bytes(record).ok()?;
            copies.get_mut(&page.cpu)?.pages.push((page.address, page.words.into()));
            None
        }
        kind::SAMPLE => {
            let (header, rest) = SampleHeader::read_from_prefix(record).ok()?;
            let (kernel, user) = <[u64]>::ref_from_bytes(rest)
                .ok()?
                .split_at_checked(header.kernel_frames as usize)?;
            let mut copy = copies.remove(&header.cpu).filter(|_| header.end == end::HANDED_OVER);
            let (mut frames, mut words) =
                (Vec::with_capacity(user.len() / 2), user.iter().copied());
            while let Some(frame) = RawFrame::decode(&mut words) {
                if !frame.has(RawFrame::GUESSED) {
                    frames.push(frame);
                } else if let Some((copy, identity)) = copy.as_mut().zip(frame.identity()) {
                    copy.guessed.insert(frame.object, identity);
                }
            }
            let sample = RawSample { header, kernel: kernel.into(), user: frames, copy };
            Some(Event {
                time: header.time,
                pid: header.pid,
                kind: EventKind::Sample(Box::new(sample)),
            })
        }
        other => {
            let ThreadEvent { pid, tid, time, .. } = ThreadEvent::read_from_bytes(record).ok()?;
            let kind = match other {
                kind::EXECUTED => EventKind::Executed,
                kind::STARTED => EventKind::Started(tid as u32),
                _ => EventKind::Resumed(tid as u32),
            };
            Some(Event { time, pid, kind })
        }
    }
}
