use std::collections::HashMap;

use super::*;
use crate::arch::{AARCH64, X86_64};

struct Fake {
    arch: &'static Arch,
    registers: Registers,
    rules: HashMap<u64, Rule>,
    memory: HashMap<u64, u64>,
}

impl Thread for Fake {
    fn rule(&mut self, address: u64) -> Option<Rule> {
        self.rules.get(&(address >> 12)).copied()
    }
    fn stack_word(&mut self, address: u64) -> Option<u64> {
        self.memory.get(&address).copied()
    }
    fn length_word(&mut self, address: u64) -> Option<u64> {
        self.stack_word(address)
    }
    fn register(&self, index: u8) -> u64 {
        self.registers[usize::from(index)]
    }
}

impl Fake {
    /// A thread at pc 0x1010 and sp 0x8000. The nth rule holds for page n + 1.
    fn new(arch: &'static Arch, fp: u64, rules: &[Rule], memory: &[(u64, u64)]) -> Self {
        let mut registers = [0; 34];
        for (register, value) in [(arch.pc, 0x1010), (arch.sp, 0x8000), (arch.fp, fp)] {
            registers[usize::from(register)] = value;
        }
        let rules = (1..).zip(rules.iter().copied()).collect();
        Self { arch, registers, rules, memory: memory.iter().copied().collect() }
    }

    fn walk(&mut self) -> (Vec<RawFrame>, Step) {
        let mut cursor = Cursor::at_leaf(self.arch, &self.registers);
        let mut frames = Vec::new();
        loop {
            let mut frame = RawFrame::default();
            let outcome = step(self.arch, self, &mut cursor, &mut frame);
            frames.push(frame);
            if outcome != Step::Caller {
                return (frames, outcome);
            }
        }
    }

    fn pcs(&mut self) -> (Vec<u64>, Step) {
        let (frames, end) = self.walk();
        (frames.iter().map(|frame| frame.pc).collect(), end)
    }
}

fn x86_rule(offset: i32) -> Rule {
    Rule { base: X86_64.sp, offset, return_slot: -1, ..Rule::with_flags(Rule::RETURN_SAVED) }
}

#[test]
fn native_code_that_reuses_the_frame_pointer_gives_it_back_to_v8() {
    let native = Rule { fp_slot: -2, flags: Rule::RETURN_SAVED | Rule::FP_SAVED, ..x86_rule(32) };
    let memory = [(0x8010, 0x8100), (0x8018, 0x2020), (0x8100, 0), (0x8108, 0x3030)];
    let mut thread = Fake::new(&X86_64, 7, &[native, Rule::FRAME_POINTER, Rule::ROOT], &memory);
    assert_eq!(thread.pcs(), (vec![0x1010, 0x2020, 0x3030], Step::Root));
}

#[test]
fn return_address_at_a_functions_end_takes_that_functions_rule() {
    let mut thread = Fake::new(&X86_64, 0, &[x86_rule(8), Rule::ROOT], &[(0x8000, 0x3000)]);
    assert_eq!(thread.pcs(), (vec![0x1010, 0x3000], Step::Root));
}

#[test]
fn unreadable_stack_cuts_and_missing_rule_hands_over() {
    assert_eq!(Fake::new(&X86_64, 0, &[x86_rule(8)], &[]).pcs().1, Step::Cut);
    assert_eq!(Fake::new(&X86_64, 0, &[x86_rule(8)], &[(0x8000, 0x5050)]).pcs().1, Step::NoRule);
}

#[test]
fn frame_pointer_loop_is_cut() {
    let memory = [(0x8100, 0x8100), (0x8108, 0x1020)];
    let mut thread = Fake::new(&X86_64, 0x8100, &[Rule::FRAME_POINTER], &memory);
    assert_eq!(thread.pcs(), (vec![0x1010, 0x1020], Step::Cut));
}

#[test]
fn realigned_stack_is_found_through_memory_and_an_index() {
    let flags = Rule::RETURN_SAVED | Rule::INDIRECT | Rule::INDEXED;
    let rule = Rule { flags, index: 8, addend: 8, ..x86_rule(8) };
    let mut thread =
        Fake::new(&X86_64, 0, &[rule, Rule::ROOT], &[(0x8028, 0x9000), (0x9000, 0x2020)]);
    thread.registers[8] = 4;
    assert_eq!(thread.pcs(), (vec![0x1010, 0x2020], Step::Root));
}

#[test]
fn signal_frame_leads_to_an_exact_address_on_another_stack() {
    let flags = Rule::RETURN_SAVED | Rule::INDIRECT | Rule::SIGNAL;
    let rule = Rule { flags, return_slot: 21, ..x86_rule(160) };
    let mut thread =
        Fake::new(&X86_64, 0, &[rule, Rule::ROOT], &[(0x80a0, 0x4000), (0x80a8, 0x2000)]);
    assert_eq!(thread.pcs(), (vec![0x1010, 0x2000], Step::Root));
}

#[test]
fn arm64_leaf_returns_through_its_signed_link_register() {
    let leaf = Rule { base: AARCH64.sp, ..Rule::default() };
    let mut thread = Fake::new(&AARCH64, 0, &[leaf, Rule::ROOT], &[]);
    thread.registers[30] = 0x002b_0000_0000_2020;
    assert_eq!(thread.pcs(), (vec![0x1010, 0x2020], Step::Root));
}

#[test]
fn arm64_native_caller_of_v8_is_found_without_its_stack_pointer() {
    let flags = Rule::RETURN_SAVED | Rule::FP_SAVED;
    let native = Rule {
        base: AARCH64.sp,
        offset: 96,
        fp_slot: -12,
        return_slot: -11,
        flags,
        ..Rule::default()
    };
    // V8's entry frame saves 144 bytes of registers above its frame record.
    let memory = [(0x8000, 0x80a0), (0x8008, 0x2020), (0x80a0, 0), (0x80a8, 0x3030)];
    let mut thread =
        Fake::new(&AARCH64, 0x8000, &[Rule::FRAME_POINTER, native, Rule::ROOT], &memory);
    assert_eq!(thread.pcs(), (vec![0x1010, 0x2020, 0x3030], Step::Root));
}

#[test]
fn interpreter_slots_are_read_with_and_without_pointer_compression() {
    for (offset, length) in [(70 << 32, 21 << 32), (70 << 1, 0xdead_0000_0000 | 21 << 1)] {
        let memory = [
            (0x80f8, 0x5001),
            (0x80f0, 0x50_0001),
            (0x80e0, 0x6001),
            (0x80d8, offset),
            (0x6008, length),
        ];
        let (frames, _) = Fake::new(&X86_64, 0x8100, &[Rule::FRAME_POINTER], &memory).walk();
        assert_eq!(frames[0].bytecode, Bytecode { array: 0x6000, offset: 70, length: 21 });
        assert_eq!(frames[0].function(), Some(0x50_0000));
        let mut words = Vec::new();
        frames[0].encode(|word| words.push(word));
        assert_eq!(RawFrame::decode(&mut words.into_iter()), Some(frames[0]));
    }
}

#[test]
fn slots_below_the_stack_pointer_are_left_over_from_another_frame() {
    let memory = [
        (0x8008, 0x5001),
        (0x8000, 0x50_0001),
        (0x7ff0, 0x6001),
        (0x7fe8, 70 << 32),
        (0x6008, 21 << 32),
    ];
    let (frames, _) = Fake::new(&X86_64, 0x8010, &[Rule::FRAME_POINTER], &memory).walk();
    assert!(!frames[0].has(RawFrame::HAS_BYTECODE));
}
