//! The page of `v8tap view`, in a real browser.

use rustix::process::Signal;

use crate::support::{NO_INLINING, NODE, Scratch, get, installed, js};

/// Runs `browse.mjs` on `v8tap view` with `arguments`.
fn browse(scratch: &Scratch, arguments: &str, subject: &str) {
    let mut server = scratch.start_v8tap(&format!("view {arguments}"), &[]);
    let link = format!("http://{}", server.prints("http://"));
    let chromium = which::which("chromium").unwrap().display().to_string();
    let more = vec![installed("packages/node_modules"), chromium, link, subject.into()];
    scratch.start(&[js(NODE, &[], "browse.mjs"), more].concat()).finish().succeeded();
    server.terminate();
}

#[test]
fn every_interaction_works_on_a_recording_and_live() {
    let scratch = Scratch::new();
    let mut target = scratch.start_workload(&js(NODE, &NO_INLINING, "service.cjs"));
    let recorder = scratch.attach(target.pid(), &["--off-cpu", "--stall-threshold", "400ms"]);
    target.works_for(1.0);
    target.signal(Signal::USR2);
    target.prints("stalled");
    target.works_for(0.3);
    scratch.stop(recorder);
    browse(&scratch, &format!("-p {}", target.pid()), "live");
    drop(target);
    browse(&scratch, "out.v8tap", "recording");
}

#[test]
fn dump_is_browsed_alone_and_only_through_the_link() {
    let scratch = Scratch::new();
    scratch
        .shell(r#""$@" >dump.txt"#, &js(NODE, &["--print-opt-code"], "service.cjs 1"))
        .finish()
        .succeeded();
    browse(&scratch, "dump.txt", "dump");

    let mut server = scratch.start_v8tap("view dump.txt", &[]);
    let link = server.prints("http://");
    let (address, token) = link.split_once('/').unwrap();
    assert!(address.starts_with("127.0.0.1:") && token.len() > 32, "{link}");
    let status = |url: &str, host| get(url, host)[9..12].to_owned();
    assert_eq!(status(&format!("{link}api/functions"), "localhost:1234"), "200");
    assert_eq!(status(&format!("{link}api/functions"), "example.com"), "403");
    assert_eq!(status(&format!("{address}/"), address), "403");
    assert_eq!(status(&format!("{address}/{}/api/functions", "0".repeat(32)), address), "403");
    assert_eq!(status(&format!("{link}api/code?function=99999999"), address), "404");
}
