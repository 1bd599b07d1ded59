//! The summary, for a terminal.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::summary::{Activity, Summary};
use super::{percent, rows, samples_of};
use crate::profile::printable;

const THREADS_SHOWN: usize = 8;

pub(super) fn write(summary: &Summary, out: &mut impl Write) -> io::Result<()> {
    let Summary { samples, cut, unnamed, counters, .. } = *summary;
    let seconds = |nanoseconds: u64| nanoseconds as f64 / 1e9;
    let share = |part| percent(part, samples).trim_start().to_owned();
    let (cpu, duration) = (seconds(summary.cpu_ns), seconds(summary.duration_ns));
    match summary.event {
        None => writeln!(out, "{samples} samples: {cpu:.2} s of CPU time in {duration:.2} s")?,
        event => writeln!(out, "{samples} {}, in {duration:.2} s", samples_of(event))?,
    }
    writeln!(
        out,
        "{} lost, {cut} cut ({}), {unnamed} with an unnamed frame ({})",
        counters.lost,
        share(cut),
        share(unnamed)
    )?;
    if counters.damaged_records + counters.unknown_moves > 0 {
        let (damaged, moves) = (counters.damaged_records, counters.unknown_moves);
        writeln!(
            out,
            "Skipped in the code lists: {damaged} damaged records, {moves} moves of unknown code"
        )?;
    }
    if summary.events.len() > 1 {
        writeln!(out, "Events: {} (--event)", printable(&summary.events.join(", ")))?;
    }
    if counters.loop_ns > 0 {
        let busy =
            percent(counters.loop_ns.saturating_sub(counters.loop_idle_ns), counters.loop_ns);
        writeln!(out, "Event loop: {} busy, {} stalls", busy.trim_start(), summary.stalls)?;
    }
    if let Some(worst) = &summary.worst_stall {
        writeln!(out, "Worst stall (--view stalls): {worst}")?;
    }
    if samples == 0 {
        return writeln!(out, "\nOnly a thread that is running is sampled, and none was.");
    }

    write_shares(
        "Time",
        summary.time.iter().map(|(activity, count)| (describe(*activity).into(), *count)),
        samples,
        out,
    )?;
    write_shares(
        "JS by tier",
        summary.tiers.iter().map(|(tier, count)| (format!("{tier:?}"), *count)),
        samples,
        out,
    )?;
    let services =
        summary.services.iter().map(|(service, count)| (printable(service).into(), *count));
    write_shares("Services", services, samples, out)?;
    let (shown, others) = summary.threads.split_at(summary.threads.len().min(THREADS_SHOWN));
    let shown = shown.iter().map(|row| (row.thread.title(), row.samples));
    write_shares("Threads", shown, samples, out)?;
    if !others.is_empty() {
        writeln!(
            out,
            "  {}  {} more",
            percent(others.iter().map(|thread| thread.samples).sum(), samples),
            others.len()
        )?;
    }
    for (title, rows) in [
        ("Hottest functions", &summary.hottest),
        (
            "Hottest JS functions, each with the builtins and native code that it calls",
            &summary.hottest_js,
        ),
    ] {
        if !rows.is_empty() {
            writeln!(out, "\n{title}")?;
            rows::write_flat(rows, samples, out)?;
        }
    }
    Ok(())
}

fn write_shares(
    title: &str,
    counts: impl Iterator<Item = (String, u64)>,
    samples: u64,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut counts: Vec<_> = counts.collect();
    counts.sort_by_key(|&(_, count)| Reverse(count));
    if !counts.is_empty() {
        writeln!(out, "\n{title}")?;
    }
    counts
        .iter()
        .try_for_each(|(name, count)| writeln!(out, "  {}  {name}", percent(*count, samples)))
}

fn describe(activity: Activity) -> &'static str {
    match activity {
        Activity::Js => "JS",
        Activity::Native => "native",
        Activity::Gc => "GC",
        Activity::Compiler => "compiler",
        Activity::Kernel => "kernel",
        Activity::Unknown => "unknown",
    }
}
