//! Which processes the config selects, and the labels that they get.

use std::path::Path;

use regex::Regex;
use serde::Deserialize;

use crate::process::Process;
use crate::profile::Labels;

const CONTAINER_ID_DIGITS: usize = 64;
const SHORT_ID_DIGITS: usize = 12;

/// Selects the processes that meet all of its conditions.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rule {
    unit: Option<String>,
    cgroup: Option<String>,
    user: Option<User>,
    command: Option<Pattern>,
    service: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
struct User(u32);

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Pattern(Regex);

impl TryFrom<toml::Value> for User {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let name = value.as_str().map_or_else(|| value.to_string(), Into::into);
        let by_name = || Some(nix::unistd::User::from_name(&name).ok()??.uid.as_raw());
        name.parse()
            .ok()
            .or_else(by_name)
            .map(Self)
            .ok_or_else(|| format!("there is no user {name}"))
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let cause = |error: regex::Error| {
            error
                .to_string()
                .lines()
                .last()
                .unwrap_or_default()
                .replace("error:", "not a regular expression:")
        };
        Regex::new(&text).map(Self).map_err(cause)
    }
}

/// The innermost systemd unit and the container that a process is in, from its control groups.
fn place(cgroups: &[String]) -> (Option<&str>, Option<&str>) {
    let mut names = cgroups.iter().flat_map(|path| path.split('/')).rev();
    let unit = names.clone().find(|name| {
        Path::new(name).extension().is_some_and(|kind| kind == "service" || kind == "scope")
    });
    let id = names.find_map(|name| {
        name.split(|c: char| !c.is_ascii_hexdigit())
            .find(|digits| digits.len() == CONTAINER_ID_DIGITS)
    });
    (unit, id.map(|id| &id[..SHORT_ID_DIGITS]))
}

impl Rule {
    pub fn selects(&self, process: &Process) -> bool {
        let cgroups = process.cgroups();
        let is_unit = |wanted: &String| {
            place(&cgroups)
                .0
                .is_some_and(|unit| unit == wanted || unit.strip_suffix(".service") == Some(wanted))
        };
        let is_under = |wanted: &String| {
            let wanted = Path::new("/").join(wanted.trim_start_matches("/sys/fs/cgroup"));
            cgroups.iter().any(|path| Path::new(path).starts_with(&wanted))
        };
        self.unit.as_ref().is_none_or(is_unit)
            && self.cgroup.as_ref().is_none_or(is_under)
            && self.user.as_ref().is_none_or(|user| process.user() == Some(user.0))
            && self.command.as_ref().is_none_or(|command| {
                command.0.is_match(process.command_line().replace('\0', " ").trim_end())
            })
    }
}

/// The labels of `process`, which runs `runtime`. Its command line and environment play no part.
pub(super) fn labels(process: &Process, runtime: &str, rule: Option<&Rule>) -> Labels {
    let (cgroups, program) = (process.cgroups(), process.program().unwrap_or_default());
    let (unit, container) = place(&cgroups);
    let service = (rule.and_then(|rule| rule.service.as_deref()))
        .or(container)
        .or_else(|| unit?.strip_suffix(".service"))
        .or_else(|| program.rsplit('/').next())
        .filter(|service| !service.is_empty());
    Labels {
        service: service.unwrap_or("unknown").into(),
        unit: unit.map(Into::into),
        container: container.map(Into::into),
        runtime: runtime.into(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn unit_and_container_come_from_the_control_group() {
        let id = "0123456789abcdef".repeat(4);
        for (path, unit, container) in [
            ("/system.slice/api.service", Some("api.service"), None),
            (
                "/user.slice/user@1000.service/app.slice/web.service/child",
                Some("web.service"),
                None,
            ),
            (&format!("/kubepods/burstable/pod12-34/{id}"), None, Some(&id[..12])),
            (
                &format!("/system.slice/docker-{id}.scope"),
                Some(&format!("docker-{id}.scope")[..]),
                Some(&id[..12]),
            ),
            ("/", None, None),
        ] {
            assert_eq!(super::place(&[path.into()]), (unit, container));
        }
    }
}
