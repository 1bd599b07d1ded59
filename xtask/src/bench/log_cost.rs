//! What it takes to report on V8's log, beside `node --prof-process`.

use anyhow::Result;
use xshell::{Shell, cmd};

use super::Tools;
use super::commands::cost;
use super::figures::{Figure, Goal, Scoreboard, print_table};
use super::target::script;

const MEGABYTES: [u64; 2] = [80, 800];

/// Makes a log of each size, and measures, prints and scores reports on it.
pub fn measure(tools: &Tools, rounds: u32, scoreboard: &mut Scoreboard) -> Result<()> {
    let (sh, Tools { v8tap, node, node_modules }) = (Shell::new()?, tools);
    let scratch = sh.create_temp_dir()?;
    sh.change_dir(scratch.path());
    let (mut rows, mut seconds_a_megabyte) = (Vec::new(), Vec::new());
    for wanted in MEGABYTES {
        eprintln!("writing a log of {wanted} MB");
        let flags = ["--prof", "--prof-sampling-interval=100", "--no-logfile-per-isolate"];
        let (script, bytes) = (script("long_log"), (wanted * 1_000_000).to_string());
        cmd!(sh, "{node} {flags...} {script} {bytes}")
            .env("NODE_PATH", node_modules)
            .quiet()
            .run()?;
        let megabytes = scratch.path().join("v8.log").metadata()?.len() as f64 / 1e6;

        let mut take = |name: &str, command: &dyn Fn() -> Result<(f64, f64)>| {
            let costs = (0..rounds).map(|_| command()).collect::<Result<Vec<_>>>()?;
            let (time, memory) =
                (Figure::of(&costs, |cost| cost.0), Figure::of(&costs, |cost| cost.1));
            rows.push([format!("{name}, {megabytes:.0} MB"), time.to_string(), memory.to_string()]);
            anyhow::Ok((time, memory))
        };
        let ours = take("v8tap", &|| cost(cmd!(sh, "{v8tap} report v8.log --view prof")))?;
        seconds_a_megabyte.push(ours.0.median() / megabytes);
        if wanted == MEGABYTES[0] {
            let peer = "--prof-process";
            let theirs = take(peer, &|| cost(cmd!(sh, "{node} {peer} v8.log")))?;
            scoreboard.add(Goal::ratio(
                "A log to a report (s)".into(),
                &ours.0,
                &theirs.0,
                peer,
                0.05,
            ));
            scoreboard.add(Goal::ratio(
                "A log to a report (MB)".into(),
                &ours.1,
                &theirs.1,
                peer,
                0.25,
            ));
        }
    }
    let growth = Figure::from_iter([10.0 * seconds_a_megabyte[1] / seconds_a_megabyte[0]]);
    scoreboard.add(Goal::at_most("Ten times the log (times as long)".into(), &growth, 10.0));
    print_table(["A log of tsc, to a report", "Seconds", "Peak memory (MB)"], rows);
    Ok(())
}
