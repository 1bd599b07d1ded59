//! The program that runs whenever a timer or another perf event fires.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::{bpf_get_smp_processor_id, generated as helper};
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use v8tap_common::frame::RawFrame;
use v8tap_common::record::{
    CODE_LEAD, MAX_KERNEL_FRAMES, MAX_USER_FRAMES, SampleHeader, end, kind,
};
use v8tap_common::tables::{AddressSpace, Target, UnwindTable};
use v8tap_common::walk::{self, Cursor, Step};

use crate::kernel::{self, CONTINUE, STOP, Task, reload};
use crate::maps::{ADDRESS_SPACES, LOST, RECORDS, SCRATCH, UNWIND_TABLE, settings};
use crate::scratch::{Interrupted, SAMPLE_WORDS, Sample, Scratch};
use crate::{ARCH, handover, lineage};

#[perf_event]
#[allow(clippy::needless_pass_by_value, reason = "the macro passes it")]
fn on_sample(context: PerfEventContext) -> u32 {
    sample(&context);
    // Nothing is left for the perf event itself to record.
    0
}

#[inline(always)]
fn sample(context: &PerfEventContext) -> Option<()> {
    let pid = kernel::current_pid();
    let target = lineage::target(pid).filter(|target| target.flags & Target::SAMPLED != 0)?;
    // SAFETY: the helper takes no arguments.
    let cpu = unsafe { bpf_get_smp_processor_id() };
    // SAFETY: this CPU alone uses the entry, and the kernel never nests perf event programs.
    let scratch = unsafe { &mut *SCRATCH.get_ptr_mut(cpu)? };

    let header = &mut scratch.sample.header;
    (header.kind, header.cpu, header.time) = (kind::SAMPLE, cpu, kernel::now());
    (header.image, header.pid, header.tid) = (target.image, pid, kernel::current_tid());
    // The context is the interrupted registers, then the period.
    header.period = context_word(context, ARCH.register_words);
    // SAFETY: the helper is given the program's context.
    header.event = unsafe { helper::bpf_get_attach_cookie(context.as_ptr()) } as u32;
    // SAFETY: the helper writes no more than the 16 bytes of the name.
    unsafe { helper::bpf_get_current_comm(header.thread_name.as_mut_ptr().cast(), 16) };

    let in_kernel = context_word(context, ARCH.pc.into()).cast_signed() < 0;
    let kernel_frames = if in_kernel { walk_kernel(context, &mut scratch.sample) } else { 0 };
    let header = &mut scratch.sample.header;
    (header.kernel_frames, header.words) = (kernel_frames, kernel_frames);
    (header.version, header.end) = (0, end::ROOT);

    kernel::read_kernel(&mut header.registers[..ARCH.register_words], kernel::user_registers());
    let memory = Task::current().memory();
    header.code_pages = kernel::field(memory, settings().mm_exec_vm);
    // An exiting thread has no user stack any more, and an io_uring worker never had one.
    let no_user_stack = header.registers[usize::from(ARCH.pc)] == 0 || memory == 0;
    if !(in_kernel && no_user_stack) {
        walk_user(scratch);
    }
    submit(&scratch.sample);
    Some(())
}

#[inline(always)]
fn context_word(context: &PerfEventContext, index: usize) -> u64 {
    // SAFETY: the verifier checks the offset against `bpf_perf_event_data`.
    unsafe { context.as_ptr().cast::<u64>().add(index).read_volatile() }
}

#[inline(always)]
fn walk_kernel(context: &PerfEventContext, sample: &mut Sample) -> u32 {
    let room = MAX_KERNEL_FRAMES as u32 * 8;
    // SAFETY: `words` is longer than `room`.
    let bytes = unsafe {
        helper::bpf_get_stack(context.as_ptr(), sample.words.as_mut_ptr().cast(), room, 0)
    };
    bytes.max(0) as u32 / 8
}

struct Walk<'a> {
    scratch: &'a mut Scratch,
    space: &'a AddressSpace,
    table: &'a UnwindTable,
}

#[inline(always)]
fn walk_user(scratch: &mut Scratch) {
    let Scratch { handover, cursor, sample: Sample { header, .. }, .. } = scratch;
    *cursor = Cursor::at_leaf(ARCH, &header.registers);
    handover.cursor = *cursor;
    if ARCH.lr.is_none() {
        kernel::read_user(&mut header.top, handover.cursor.sp);
    }

    kernel::read_user(&mut header.code, handover.cursor.pc.wrapping_sub(CODE_LEAD));

    header.end = end::HANDED_OVER;
    // SAFETY: if the agent replaces the entry meanwhile, its memory stays valid and the worst result
    // is a wrong rule, which the version in the sample lets the agent see.
    let space =
        unsafe { ADDRESS_SPACES.get(header.pid) }.filter(|space| space.image == header.image);
    if let (Some(space), Some(table)) = (space, UNWIND_TABLE.get(0)) {
        (header.version, header.end) = (space.version, end::CUT);
        scratch.stack.clear();
        scratch.identities.start_sample();
        kernel::repeat(MAX_USER_FRAMES, &mut Walk { scratch, space, table }, walk_one_frame);
    }

    let header = &mut scratch.sample.header;
    if reload(&header.end) == end::HANDED_OVER && !handover::send(&mut scratch.handover, header.cpu)
    {
        header.end = end::CUT;
        RawFrame { pc: scratch.frame.pc, flags: scratch.frame.flags, .. } =
            scratch.handover.cursor.frame();
        append_frame(scratch);
    }
}

extern "C" fn walk_one_frame(_: u32, walk: &mut Walk) -> i64 {
    let Scratch { handover, cursor, frame, stack, rules, identities, sample } = walk.scratch;
    let (header, space, table) = (&mut sample.header, walk.space, walk.table);
    let guessing = reload(&header.end) == end::HANDED_OVER;
    let mut thread =
        Interrupted { registers: &header.registers, stack, rules, space, table, guessing };
    let step = walk::step(ARCH, &mut thread, cursor, frame);
    if step == Step::NoRule {
        (handover.cursor, header.end) = (*cursor, end::HANDED_OVER);
        return if space.heap.are_known() { CONTINUE } else { STOP };
    }
    identities.identify(frame, space, header.time);
    if guessing {
        frame.flags |= RawFrame::GUESSED;
    } else if step == Step::Root {
        header.end = end::ROOT;
    }
    append_frame(walk.scratch);
    if step == Step::Caller { CONTINUE } else { STOP }
}

#[inline(always)]
fn append_frame(Scratch { frame, sample, .. }: &mut Scratch) {
    let mut at = reload(&sample.header.words) as usize;
    frame.encode(|word| {
        sample.words[at % SAMPLE_WORDS] = word;
        at += 1;
    });
    sample.header.words = at as u32;
}

/// The agent drains on a timer, and is woken only when the buffer is filling up.
#[inline(always)]
fn submit(sample: &Sample) {
    let bytes =
        size_of::<SampleHeader>() + reload(&sample.header.words) as usize % SAMPLE_WORDS * 8;
    // SAFETY: the header and the words in use are one run of plain integers inside `sample`.
    let record =
        unsafe { core::slice::from_raw_parts(core::ptr::from_ref(sample).cast::<u8>(), bytes) };
    let filling = RECORDS.query(BPF_RB_AVAIL_DATA.into()) > u64::from(settings().ring_bytes / 4);
    let wake = if filling { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    if RECORDS.output::<[u8]>(record, wake.into()).is_err()
        && let Some(lost) = LOST.get_ptr_mut(0)
    {
        // SAFETY: the counter is this CPU's own.
        unsafe { *lost += 1 };
    }
}
