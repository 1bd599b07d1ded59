//! Names a kernel address for the agent. Reading all of `/proc/kallsyms` would cost more time and
//! memory than the rest of a short recording, and miss the modules that are loaded later.

use aya_ebpf::helpers::generated::bpf_snprintf;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;

use crate::maps::KERNEL_SYMBOL;

static FORMAT: [u8; 4] = *b"%pS\0";

/// Its argument is the address. The answer is in `KERNEL_SYMBOL`.
#[raw_tracepoint]
#[allow(clippy::needless_pass_by_value, reason = "the macro passes it")]
fn on_symbol(context: RawTracePointContext) -> i32 {
    let mut address = context.arg::<u64>(0);
    if let Some(text) = KERNEL_SYMBOL.get_ptr_mut(0) {
        let room = v8tap_common::record::SYMBOL_BYTES as u32;
        // SAFETY: the text has that much room, and the format takes one word.
        unsafe { bpf_snprintf(text.cast(), room, FORMAT.as_ptr().cast(), &raw mut address, 8) };
    }
    0
}
