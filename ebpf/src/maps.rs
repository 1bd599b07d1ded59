//! The maps, under the names by which the agent finds them.

use aya_ebpf::Global;
use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, PerCpuArray, RingBuf};
use v8tap_common::record::{SYMBOL_BYTES, ThreadState};
use v8tap_common::tables::{
    AddressSpace, BlockKey, BlockRows, MAX_ADDRESS_SPACES, MAX_BLOCKS, MAX_TARGETS, Settings,
    Target, UnwindTable,
};

use crate::scratch::Scratch;

#[map]
pub static TARGETS: HashMap<u32, Target> = HashMap::with_max_entries(MAX_TARGETS, 0);

#[map]
pub static ADDRESS_SPACES: HashMap<u32, AddressSpace> =
    HashMap::with_max_entries(MAX_ADDRESS_SPACES, 0);

#[map]
pub static BLOCKS: HashMap<BlockKey, BlockRows> = HashMap::with_max_entries(MAX_BLOCKS, 0);

#[map]
pub static UNWIND_TABLE: Array<UnwindTable> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// One entry for each CPU, set by the agent: a per-CPU map's values cannot be this large.
#[map]
pub static SCRATCH: Array<Scratch> = Array::with_max_entries(1, 0);

/// Sized by the agent.
#[map]
pub static RECORDS: RingBuf = RingBuf::with_byte_size(4096, 0);

/// The answer to the agent's latest question about a thread.
#[map]
pub static THREAD_STATE: Array<ThreadState> = Array::with_max_entries(1, 0);

/// The same for a kernel address.
#[map]
pub static KERNEL_SYMBOL: Array<[u8; SYMBOL_BYTES]> = Array::with_max_entries(1, 0);

/// Samples for which `RECORDS` had no room.
#[map]
pub static LOST: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

#[unsafe(no_mangle)]
// SAFETY: `Settings` holds only integers.
static SETTINGS: Global<Settings> = Global::new(unsafe { core::mem::zeroed() });

/// The agent's settings. The verifier sees their values, and drops the code that they rule out.
#[inline(always)]
pub fn settings() -> Settings {
    SETTINGS.load()
}
