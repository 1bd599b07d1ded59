//! The heap of a stopped node of this program's own, which runs `sites.mjs`. An input follows pointers
//! from its frames and overwrites what it comes to. The frames are then named, and the damage undone.
#![no_main]

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::time::Duration;

use v8tap::native::{FileCache, Libraries};
use v8tap::process::{Memory, Process, now};
use v8tap::sampler::{EventKind, Sampler, TimerPlacement, Trigger, finish_walk};
use v8tap::v8::{Heap, Owner, Runtime};
use v8tap_common::frame::RawFrame;
use v8tap_common::identity::Identity;

struct Node {
    memory: Rc<Memory>,
    writable: File,
    runtime: Rc<Runtime>,
    frames: Vec<RawFrame>,
}

thread_local!(static NODE: Node = Node::start());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| NODE.with(|node| node.damage_and_read(bytes)));

impl Node {
    #[expect(clippy::zombie_processes, reason = "it dies with this process")]
    fn start() -> Self {
        let (node, script) = (
            std::env::var("NODE").unwrap(),
            concat!(env!("CARGO_MANIFEST_DIR"), "/../workloads/sites.mjs"),
        );
        let mut child = Command::new("setpriv")
            .args(["--pdeathsig=KILL", &node, script])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).lines().next();
        let process = Process::open(child.id()).unwrap();
        let (mut sampler, memory) =
            (Sampler::load(99, &[Trigger::CPU], 1).unwrap(), process.memory().unwrap());
        sampler.add_process(&process).unwrap();
        sampler.start(&[&process], TimerPlacement::Thread).unwrap();
        std::thread::sleep(Duration::from_millis(300));
        Command::new("sh").args(["-c", &format!("kill -STOP {}", process.pid)]).status().unwrap();

        let mut taken = sampler.drain().into_iter().filter_map(|event| match event.kind {
            EventKind::Sample(sample) if sample.header.tid == process.pid => Some(sample),
            _ => None,
        });
        let (mut sample, mut by_frame_pointers) =
            (taken.next_back().unwrap(), Libraries::default());
        by_frame_pointers.map(1..u64::MAX, None);
        finish_walk(&mut sample, &by_frame_pointers, None, None);
        let file = FileCache::default().open(&process.mappings().unwrap()[0], Some(&process), None);
        let runtime = Rc::new(Runtime::recognise(&file.unwrap()).unwrap());
        let with_ids = |frame: &RawFrame| {
            let identity = runtime.layout.as_ref().unwrap().offsets.of_function(
                &mut &memory,
                frame.function()?,
                &Identity::default(),
            )?;
            Some(RawFrame { identity, flags: frame.flags | RawFrame::HAS_IDENTITY, ..*frame })
        };
        let frames =
            sample.user.iter().filter_map(with_ids).chain(sample.user.iter().copied()).collect();
        let writable =
            File::options().write(true).open(format!("/proc/{}/mem", process.pid)).unwrap();
        let node = Self { memory: memory.into(), writable, runtime, frames };
        assert!(node.read() > 20, "the undamaged heap names too few frames");
        node
    }

    /// Where a path leads: from a frame's function, bytecode or code, through one field after another.
    fn follow(&self, [frame, start, fields @ ..]: [u8; 8]) -> u64 {
        let frame = &self.frames[usize::from(frame) % self.frames.len()];
        let mut address =
            [frame.object, frame.bytecode.array, frame.pc.wrapping_sub(u64::from(start) * 8)]
                [usize::from(start) % 3]
                & !7;
        for field in fields {
            address = address.wrapping_add(u64::from(field % 32) * 8);
            match self.memory.value::<u64>(address).filter(|word| field < 192 && word & 1 == 1) {
                Some(pointer) => address = pointer & !7,
                None => break,
            }
        }
        address
    }

    fn damage_and_read(&self, bytes: &[u8]) {
        let mut originals = Vec::new();
        for &[path, how, value] in bytes.as_chunks::<8>().0.as_chunks().0 {
            let address = self.follow(path);
            let Some(original) = self.memory.value::<u64>(address) else { continue };
            let word = match how[0] % 3 {
                0 => u64::from_le_bytes(value),
                1 => original ^ u64::from(value[0]) << (how[1] % 57),
                _ => self.follow(value) | 1,
            };
            if self.writable.write_at(&word.to_le_bytes(), address).is_ok() {
                originals.push((address, original));
            }
        }
        self.read();
        for (address, original) in originals.into_iter().rev() {
            self.writable.write_at(&original.to_le_bytes(), address).unwrap();
        }
    }

    /// Reads all that there is of each frame, and returns how many are a JS function's.
    fn read(&self) -> usize {
        let layout = self.runtime.layout.clone().unwrap();
        let (mut heap, mut named) =
            (Heap::new(self.memory.clone(), layout, self.runtime.clone()), 0);
        for frame in &self.frames {
            for located in [heap.in_jit_code(frame, now()), heap.in_bytecode(frame, now())]
                .into_iter()
                .flatten()
            {
                heap.machine_code(&located.code);
                let Owner::Js(outer) = &located.code.owner else { continue };
                named += 1;
                for (function, offset) in
                    located.code.places().take(64).flat_map(|place| heap.calls(&place, outer))
                {
                    let source =
                        function.as_ref().and_then(|function| function.script.source.as_ref());
                    source
                        .zip(offset)
                        .and_then(|(source, offset)| source.excerpt(source.position(offset)?));
                }
            }
        }
        named
    }
}
