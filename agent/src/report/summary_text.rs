//! The summary, for a terminal.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::summary::{Activity, Summary};
use super::{percent, rows};
use crate::profile::printable;

const THREADS_SHOWN: usize = 8;

pub(super) fn write(summary: &Summary, out: &mut impl Write) -> io::Result<()> {
    let Summary { samples, cut, unnamed, counters, .. } = *summary;
    let seconds = |nanoseconds: u64| nanoseconds as f64 / 1e9;
    let share = |part| percent(part, samples).trim_start().to_owned();
    writeln!(
        out,
        "{samples} samples: {:.2} s of CPU time in {:.2} s",
        seconds(summary.cpu_ns),
        seconds(summary.duration_ns)
    )?;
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
    let (shown, others) = summary.threads.split_at(summary.threads.len().min(THREADS_SHOWN));
    let shown = shown.iter().map(|thread| {
        (
            format!("{} (pid {}, tid {})", printable(thread.name), thread.pid, thread.tid),
            thread.samples,
        )
    });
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
