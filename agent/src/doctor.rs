//! Says what this machine and a target allow, and how to get the rest.

use std::io::{self, Write};

use crate::live::{self, Inspection};
use crate::profile::printable;
use crate::sampler::{Sampler, Trigger};
use crate::v8::SourceKind;

/// How well something works.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    Ok,
    Limited,
    Failed,
}

/// The results of the checks, each of which has tried the real thing.
#[derive(Debug, Default)]
pub struct Findings(Vec<(Verdict, String)>);

impl Findings {
    /// Checks the machine and, if there is one, the process `pid`.
    pub fn gather(pid: Option<u32>) -> Self {
        let mut findings = Self::default();
        findings.check_machine();
        match pid.map(live::inspect) {
            Some(Ok(inspection)) => findings.check_target(&inspection),
            Some(Err(error)) => findings.add(Verdict::Failed, format!("{error:#}")),
            None => {}
        }
        findings
    }

    /// Whether something can be recorded.
    pub fn allow_recording(&self) -> bool {
        self.0.iter().all(|(verdict, _)| *verdict != Verdict::Failed)
    }

    /// Writes one line for each finding.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        self.0.iter().try_for_each(|(verdict, text)| {
            writeln!(out, "{:8}{}", format!("{verdict:?}").to_lowercase(), printable(text))
        })
    }

    fn add(&mut self, verdict: Verdict, text: impl Into<String>) {
        self.0.push((verdict, text.into()));
    }

    fn check_machine(&mut self) {
        let machine = format!(
            "Linux {} on {}",
            rustix::system::uname().release().to_string_lossy(),
            std::env::consts::ARCH
        );
        match Sampler::load(99, &[Trigger::CPU], 1)
            .and_then(|sampler| sampler.check_events().map(|()| sampler.limits()))
        {
            Ok(None) => self.add(
                Verdict::Ok,
                format!("{machine}: the eBPF program loads, and perf events open"),
            ),
            Ok(Some(limits)) => self.add(Verdict::Limited, format!("{machine}: {limits}")),
            Err(error) => self.add(Verdict::Failed, format!("{machine}: {error:#}")),
        }
    }

    fn check_target(
        &mut self,
        Inspection { name, runtime, sources, has_log, no_heap }: &Inspection,
    ) {
        let version =
            runtime.version.map_or_else(String::new, |(major, minor)| format!(" {major}.{minor}"));
        self.add(Verdict::Ok, format!("{name} runs V8{version}, from {}", runtime.file.path));
        match no_heap {
            Some(reason) => self.add(Verdict::Limited, reason),
            None => self.add(
                Verdict::Ok,
                "its heap can be read: JS functions, lines and inlining need no flag",
            ),
        }
        if *has_log {
            self.add(Verdict::Ok, "it lists its code in V8's log");
        }
        for source in sources {
            self.add(
                Verdict::Ok,
                if *source == SourceKind::Jitdump {
                    "it writes a jitdump"
                } else {
                    "it writes a perf map"
                },
            );
        }
        if runtime.file.has_all_symbols() {
            self.add(Verdict::Ok, "its native functions have names");
        } else {
            self.add(Verdict::Limited, "it is stripped, so some native frames show as library and offset: install its debug symbols");
        }
    }
}
