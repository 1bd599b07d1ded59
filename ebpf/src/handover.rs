//! Sends the registers and the stack to the agent, when the kernel has no rule to go on with.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_NO_WAKEUP};
use v8tap_common::record::{Handover, MAX_COPIED_PAGES, PAGE_BYTES, StackPage, kind};

use crate::kernel::{CONTINUE, STOP, Task, read_user, repeat};
use crate::maps::{RECORDS, settings};

/// A leaf function may keep what finds its caller this far below the stack pointer.
const RED_ZONE: u64 = 128;

struct Copy {
    cpu: u32,
    first_page: u64,
    top: u64,
}

/// Whether the handover was sent. Copies leave a quarter of the ring buffer free, so that when the
/// agent falls behind, stacks are cut long before samples are lost.
#[inline(always)]
pub fn send(handover: &mut Handover, cpu: u32) -> bool {
    handover.kind = kind::HANDOVER;
    handover.cpu = cpu;
    if RECORDS.query(BPF_RB_AVAIL_DATA.into()) > u64::from(settings().ring_bytes / 4 * 3)
        || RECORDS.output::<Handover>(&*handover, BPF_RB_NO_WAKEUP.into()).is_err()
    {
        return false;
    }
    let sp = handover.cursor.sp;
    let first_page = sp.wrapping_sub(RED_ZONE) & !(PAGE_BYTES as u64 - 1);
    repeat(
        MAX_COPIED_PAGES,
        &mut Copy { cpu, first_page, top: Task::current().stack_top(sp) },
        send_page,
    );
    true
}

extern "C" fn send_page(index: u32, copy: &mut Copy) -> i64 {
    let address = copy.first_page.wrapping_add(u64::from(index) * PAGE_BYTES as u64);
    if address > copy.top {
        return STOP;
    }
    let Some(mut entry) = RECORDS.reserve::<StackPage>(0) else {
        return STOP;
    };
    // SAFETY: the ring buffer's memory is initialized, and any bits are a valid `StackPage`.
    let page = unsafe { entry.assume_init_mut() };
    (page.kind, page.cpu, page.address) = (kind::STACK_PAGE, copy.cpu, address);
    // The pages of a large buffer on the stack may never have been touched: go on past them.
    if read_user(&mut page.words, address) {
        entry.submit(BPF_RB_NO_WAKEUP.into());
    } else {
        entry.discard(BPF_RB_NO_WAKEUP.into());
    }
    CONTINUE
}
