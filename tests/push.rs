//! Pushes to a store on loopback, through an outage, refusals and a restart.

use serde_json::Value;

use crate::daemon::{metric, metrics_url};
use crate::support::{NODE, Scratch, installed, js, wait_until};

const CERTIFICATES: &str = "
    new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    $new -subj /CN=authority -keyout ca.key -out ca.pem &&
    $new -subj /CN=store -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";

#[test]
fn stores_get_all_of_the_history_once() {
    let scratch = Scratch::new();
    scratch.shell(CERTIFICATES, &[]).finish().succeeded();
    std::fs::write(scratch.path("token"), "open sesame\r\n").unwrap();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let store = format!(
        "[[push]]\nurl = 'https://127.0.0.1:{port}'\nca_file = 'ca.pem'\ntoken_file = 'token'\ninterval = '1s'\ntenant = 'team'"
    );
    let config = format!(
        "keep_source = true\n[metrics]\nlisten = '127.0.0.1:0'\n{store}\nformat = 'otlp'\n{store}\nformat = 'pyroscope'\nusername = 'me'"
    );
    let target = scratch.start_workload(&js(NODE, &[], "service.cjs"));
    let scope = format!("-p {}", target.pid());

    let mut daemon = scratch.daemon(&scope, &config);
    assert!(daemon.says("cannot push").contains("refused"));
    wait_until(|| metric(&metrics_url(daemon.said()), "v8tap_push_backlog_bytes") > 0.0);
    daemon.terminate();
    let arguments = ["receiver.py", &port.to_string(), "divide", "401", "429"].map(String::from);
    let receiver = scratch.start(&[&[installed("python/bin/python")][..], &arguments].concat());
    wait_until(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    let mut daemon = scratch.daemon(&scope, &config);
    (0..2).for_each(|_| drop(daemon.says("Pushing to")));
    daemon.terminate();
    // What the last push of a busy machine has left, the next start sends.
    target.signal(rustix::process::Signal::STOP);
    let daemon = scratch.daemon(&scope, &config);
    let url = metrics_url(daemon.said());
    wait_until(|| {
        crate::support::get(&url, "localhost")
            .lines()
            .filter(|line| line.starts_with("v8tap_push_backlog_bytes") && line.ends_with(" 0"))
            .count()
            == 2
    });
    daemon.terminate();

    receiver.signal(rustix::process::Signal::TERM);
    let printed = receiver.finish().stdout;
    let requests: Vec<Value> = printed
        .lines()
        .map(|line| serde_json::from_str(&line["request ".len()..]).unwrap())
        .collect();
    for (path, content_type, authorization, service) in [
        ("/v1development/profiles", "application/x-protobuf", "Bearer open sesame", "service.name"),
        (
            "/push.v1.PusherService/Push",
            "application/proto",
            "Basic bWU6b3BlbiBzZXNhbWU=",
            "service_name",
        ),
    ] {
        let own: Vec<_> = requests.iter().filter(|request| request["path"] == path).collect();
        let taken = own
            .iter()
            .filter(|request| request["status"] == 200)
            .map(|request| request["samples"].as_u64().unwrap());
        assert_eq!(
            scratch.json("report history --json")["samples"],
            taken.sum::<u64>(),
            "{printed}"
        );
        assert!(
            own[2]["time"].as_f64().unwrap() - own[1]["time"].as_f64().unwrap() >= 4.0,
            "{printed}"
        );
        let headers = ["content-type", "authorization", "x-scope-orgid"]
            .map(|name| own[2]["headers"][name].as_str().unwrap());
        assert_eq!(headers, [content_type, authorization, "team"]);
        assert!(
            own.iter().any(|request| request["named"] == true)
                && own[2]["labels"][service].is_string(),
            "{printed}"
        );
    }
}
