//! What v8tap's eBPF program and its agent share: the records and tables that cross the kernel
//! boundary, and the stack walker that both of them drive.
#![cfg_attr(not(test), no_std)]

pub mod arch;
pub mod frame;
pub mod identity;
pub mod record;
pub mod rule;
pub mod tables;
pub mod walk;
