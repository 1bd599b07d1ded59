//! What the tests share.

mod recording;
mod running;
mod scratch;

pub use recording::{Frame, Recording, Sample, assert_share};
pub use running::{Finished, Running, wait_until};
pub use scratch::Scratch;

/// The official builds.
pub const OFFICIAL_NODES: [&str; 5] = ["node-18", "node-20", "node-22", "node-24", "node-26"];
/// The runtime of the tests that need only one. The arm64 guest has it too.
pub const NODE: &str = "node-24";
/// Keeps every call a frame of its own, which a perf map needs to show it.
pub const NO_INLINING: [&str; 2] = ["--no-turbo-inlining", "--no-maglev-inlining"];
/// A user who has no privileges.
pub const NOBODY: u32 = 65534;

pub fn v8tap_binary() -> String {
    std::env::var("V8TAP_BIN").unwrap_or_else(|_| env!("CARGO_BIN_EXE_v8tap").into())
}

/// A path in the folder of runtimes.
pub fn installed(path: &str) -> String {
    let folder = std::env::var("V8TAP_RUNTIMES").expect("run the tests with `cargo xtask test`");
    format!("{folder}/{path}")
}

/// The executable of a runtime, such as `node-24`.
pub fn runtime(name: &str) -> String {
    installed(&format!("{name}/bin/{}", if name == "deno" { "deno" } else { "node" }))
}

/// The runtimes that publish the layout of their heap, and run outside a container.
pub fn every_node() -> impl Iterator<Item = &'static str> {
    OFFICIAL_NODES.into_iter().chain(["conda-node"])
}

/// `words`, run as a user who has no privileges.
pub fn as_nobody(words: &str) -> String {
    format!("setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups {words}")
}

/// The command line that runs `script` and its arguments with V8's `flags`.
pub fn js(name: &str, flags: &[&str], script: &str) -> Vec<String> {
    let mut words = vec![runtime(name)];
    if name == "deno" {
        words.extend(["run".into(), "--allow-all".into(), "--no-config".into()]);
        words.extend((!flags.is_empty()).then(|| format!("--v8-flags={}", flags.join(","))));
    } else {
        let known = |flag: &&&str| name != "node-18" || !flag.contains("maglev");
        words.extend(flags.iter().filter(known).map(ToString::to_string));
    }
    words.extend(script.split(' ').map(Into::into));
    words
}

/// The whole answer to a GET of `url`, which is on loopback, under the name `host`.
pub fn get(url: &str, host: &str) -> String {
    let (address, path) = url.trim_start_matches("http://").split_once('/').unwrap();
    let mut stream = std::net::TcpStream::connect(address).unwrap();
    let request = format!("GET /{path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
    std::io::Write::write_all(&mut stream, request.as_bytes()).unwrap();
    std::io::read_to_string(stream).unwrap()
}
