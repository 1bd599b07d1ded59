//! Threads, libraries, the kernel, and the depth of a stack.

use rustix::process::Signal;

use crate::every_machine::assert_zlib_stacks_reach_the_root;
use crate::support::{Frame, NODE, Recording, Scratch, assert_share, js, runtime};

#[test]
fn zlib_stacks_reach_the_root_without_frame_pointers() {
    assert_zlib_stacks_reach_the_root("conda-node");
}

#[test]
fn openssl_the_vdso_the_kernel_and_the_collector_all_unwind() {
    for runtime in [NODE, "conda-node"] {
        let scratch = Scratch::new();
        let recording = scratch.record_workload(&js(runtime, &[], "libraries.cjs"), 3.0);
        assert_share(&recording.samples, 0.99, runtime, |sample| sample.complete);
        for name in ["hash", "encrypt", "sign", "readClock", "readZeros"] {
            assert_share(recording.through(name), 0.99, runtime, |sample| {
                sample.passes_through(&["_start", "repeat", name])
            });
        }
        let in_vdso = recording
            .samples
            .iter()
            .filter(|sample| sample.frames[0].file.as_deref() == Some("[vdso]"));
        assert_share(in_vdso, 0.99, runtime, |sample| sample.complete);
        assert_share(recording.through("read_zero"), 0.99, runtime, |sample| {
            sample.passes_through(&["readZeros", "uv_fs_read", "vfs_read"])
                && sample.frames[0].kind == "kernel"
        });
        let time = &scratch.report("--view summary")["time"];
        assert!(
            ["js", "native", "gc", "kernel"].iter().all(|part| time[part].as_u64() > Some(10)),
            "{time}"
        );
    }
}

#[test]
fn deep_stack_reaches_the_root_and_a_deeper_one_is_marked() {
    let scratch = Scratch::new();
    let recording = scratch.record_workload(&js(NODE, &[], "recursion.cjs"), 1.0);
    let depth =
        |frames: &[Frame], name: &str| frames.iter().filter(|frame| frame.name == name).count();
    assert_share(
        recording.through("deep").into_iter().filter(|sample| sample.has("spin")),
        0.99,
        "deep",
        |sample| sample.complete && depth(&sample.frames, "deep") == 900,
    );
    assert_share(
        recording.through("tooDeep").into_iter().filter(|sample| sample.has("spin")),
        1.0,
        "too deep",
        |sample| !sample.complete && sample.frames.len() >= 1024,
    );
    assert!(
        scratch
            .v8tap("export out.v8tap --format folded")
            .succeeded()
            .stdout
            .contains("<cut>;tooDeep ")
    );
}

#[test]
fn workers_are_sampled_whenever_they_start() {
    for timers in ["cpu", "thread"] {
        let scratch = Scratch::new();
        let mut target = scratch.start_workload(&js(NODE, &[], "workers.cjs"));
        let recorder = scratch.attach(target.pid(), &["--timers", timers]);
        target.signal(Signal::USR2);
        target.prints("started late");
        target.works_for(1.5);
        let recording = scratch.stop(recorder);
        let [early, late] = ["earlyWork", "lateWork"].map(|name| {
            let samples = recording.through(name);
            let thread = samples[0].tid;
            assert_share(samples, 0.99, name, |sample| sample.tid == thread && sample.complete);
            thread
        });
        assert!(early != late && early != target.pid());
    }
}

#[test]
fn workers_of_a_process_with_hundreds_of_them_reach_their_roots() {
    let script = "const work = `const { parentPort } = require('worker_threads');
        parentPort.once('message', function crowded() { for (;;) require('zlib').deflateSync('a'.repeat(99999)); }).postMessage(0)`;
    const workers = Array.from({ length: 150 }, () => new worker_threads.Worker(work, { eval: true }));
    Promise.all(workers.map((worker) => events.once(worker, 'message'))).then(() => { workers[75].postMessage(0); console.log('ready'); })";
    let recording =
        Scratch::new().record_workload(&[runtime(NODE), "-e".into(), script.into()], 1.0);
    assert_share(recording.through("crowded"), 0.99, "crowded", |sample| {
        sample.complete && !sample.has("<unknown>")
    });
}

#[test]
fn target_that_moves_to_another_cpu_is_followed() {
    let scratch = Scratch::new();
    let target = scratch.start_workload(
        &[vec!["taskset".into(), "1".into()], js(NODE, &[], "shares.cjs")].concat(),
    );
    let recorder = scratch.attach(target.pid(), &[]);
    scratch.start(&["taskset", "-a", "-p", "2", &target.pid().to_string()]).finish().succeeded();
    target.works_for(2.0);
    assert!(scratch.stop(recorder).samples.len() > 1000);
}

/// Builds the addon, runs `prepare` on it, and records it being loaded after the attach.
fn record_addon(prepare: &str) -> Recording {
    let scratch = Scratch::new();
    let build = format!(
        "cc -O2 -g -shared -fPIC -fomit-frame-pointer -fno-stack-clash-protection addon.c -o addon.node && {prepare}"
    );
    scratch.shell(&build, &[]).finish().succeeded();
    let mut target = scratch.start(&js(NODE, &[], "addon.cjs"));
    target.prints("waiting");
    let recorder = scratch.attach(target.pid(), &[]);
    target.signal(Signal::USR2);
    target.works_for(0.7);
    scratch.stop(recorder)
}

#[test]
fn addon_loaded_later_is_unwound_and_named() {
    let debug_file = "objcopy --only-keep-debug addon.node addon.debug && strip addon.node && objcopy --add-gnu-debuglink=addon.debug addon.node";
    let without_build_id = format!("objcopy -R .note.gnu.build-id addon.node && {debug_file}");
    for prepare in ["true", debug_file, &without_build_id] {
        assert_share(record_addon(prepare).through("addon_leaf"), 1.0, prepare, |sample| {
            sample.complete
                && sample.passes_through(&[
                    "callAddon",
                    "addon_entry",
                    "addon_middle",
                    "addon_leaf",
                ])
        });
    }
}

#[test]
fn stripped_addon_shows_library_and_offset_and_never_another_builds_names() {
    let recording = record_addon(
        "cc -O1 -g -shared -fPIC addon.c -o addon.debug \
         && strip addon.node && objcopy --add-gnu-debuglink=addon.debug addon.node",
    );
    assert_share(recording.through("callAddon"), 0.9, "stripped", |sample| {
        sample.complete
            && sample.frames.iter().filter(|frame| frame.name.starts_with("addon.node+0x")).count()
                == 3
    });
}

#[test]
fn binary_replaced_by_an_upgrade_keeps_its_own_symbols() {
    let scratch = Scratch::new();
    std::fs::copy(runtime(NODE), scratch.path("service")).unwrap();
    let mut words = js(NODE, &[], "zlib.cjs");
    words[0] = "./service".into();
    let target = scratch.start_workload(&words);
    std::fs::remove_file(scratch.path("service")).unwrap();
    std::fs::copy(runtime("node-18"), scratch.path("service")).unwrap();
    assert_share(scratch.record(&target, 0.5).through("deflate"), 0.99, "replaced", |sample| {
        sample.passes_through(&["node::Start", "compress", "deflate"])
    });
}
