//! Keeps the kernel's copy of one target's regions current, and knows where it lagged.

use std::ops::Range;

use v8tap_common::frame::RawFrame;
use v8tap_common::identity::HeapOffsets;
use v8tap_common::rule::Rule;

use crate::native::Libraries;
use crate::sampler::{RawSample, UnwindTables};

#[derive(Default)]
pub(super) struct Regions {
    /// The image that the target's samples carry; 0 until the first one, and without eBPF.
    image: u64,
    version: u32,
    heap: HeapOffsets,
    outdated: bool,
    /// Ranges that held other code in versions up to the one beside them.
    replaced: Vec<(Range<u64>, u32)>,
}

impl Regions {
    /// Whether a sample with this image shows an exec that the kernel did not report, as after a
    /// set-user-id program.
    pub fn missed_exec(&self, image: u64) -> bool {
        self.image != 0 && image > self.image
    }

    /// Notes the image of a sample of a process that was `born` then. A sample from the middle of
    /// an exec still has the old image.
    pub fn see_image(&mut self, image: u64, born: u64) {
        if self.image == 0 && image >= born {
            (self.image, self.outdated) = (image, true);
        }
    }

    /// Notes a new mapping, and whether it took the place of other code.
    pub fn change(&mut self, range: &Range<u64>, replaced: bool) {
        self.outdated = true;
        if replaced && self.version != 0 {
            self.replaced.push((range.clone(), self.version));
        }
    }

    /// Gives the kernel the regions, if they have changed.
    pub fn publish(
        &mut self,
        pid: u32,
        libraries: &Libraries,
        heap: HeapOffsets,
        tables: &mut UnwindTables,
    ) {
        if (self.outdated || heap != self.heap) && self.image != 0 {
            self.version = tables.set_regions(pid, self.image, libraries, heap);
            (self.outdated, self.heap) = (false, heap);
        }
    }

    /// The first frame in code that had just replaced other code, if the kernel left it by a rule
    /// that was the old code's.
    pub fn first_misled(&mut self, sample: &RawSample, libraries: &Libraries) -> Option<usize> {
        let version = Some(sample.header.version).filter(|&version| version != 0)?;
        self.replaced.retain(|&(_, last)| version <= last);
        self.replaced.first()?;
        sample.user.iter().position(|frame| {
            let address = frame.lookup_address();
            let keeps_frame_pointer = || {
                libraries.backing(address).is_none_or(|backing| {
                    backing.file.rule(backing.offset_of(address)) == Rule::FRAME_POINTER
                })
            };
            self.replaced.iter().any(|(range, _)| range.contains(&address))
                && !(frame.has(RawFrame::BY_FRAME_POINTER) && keeps_frame_pointer())
        })
    }
}
