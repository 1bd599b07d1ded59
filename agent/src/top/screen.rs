//! Draws `top`.

use foldhash::HashMap;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Paragraph, Row, Table};

use super::{Mode, Top, WINDOW};
use crate::profile::{CallTree, Focus, Function, Id, Kind, Tier, printable};
use crate::report::{percent, stalls};

const KEYS: &str =
    "↑↓ select  Enter callers and lines  s sort  / filter  a all time  p pause  w save  q quit";
/// Callers are shown down to this part of the function's samples.
const CALLER_PARTS: u64 = 50;

fn colour(kind: Kind) -> Color {
    match kind {
        Kind::Js | Kind::Wasm | Kind::Regexp => Color::Green,
        Kind::Builtin => Color::Yellow,
        Kind::Native => Color::Blue,
        Kind::Kernel => Color::Red,
        Kind::Unknown => Color::DarkGray,
    }
}

impl Top {
    pub(super) fn draw(&mut self, frame: &mut Frame) {
        let [head, body, foot] =
            Layout::vertical([Constraint::Length(3), Constraint::Fill(1), Constraint::Length(1)])
                .areas(frame.area());
        frame.render_widget(Paragraph::new(self.heading()), head);
        match self.mode {
            Mode::Opened(function) => self.draw_function(function, frame, body),
            _ => self.draw_table(frame, body),
        }
        let footer = match self.mode {
            Mode::Filtering => format!("Filter: {}_", self.filter),
            _ if !self.message.is_empty() => self.message.clone(),
            Mode::Opened(_) => "Esc back  p pause  w save  q quit".into(),
            Mode::Table => KEYS.into(),
        };
        frame.render_widget(Line::from(printable(&footer)).reversed(), foot);
    }

    fn heading(&self) -> Vec<Line<'static>> {
        let profile = self.watch.profile();
        let window =
            if self.whole_time { "all time".into() } else { format!("the last {WINDOW:?}") };
        let filter = if self.filter.is_empty() {
            String::new()
        } else {
            format!("  filter: {}", self.filter)
        };
        let state = if self.paused {
            "  PAUSED"
        } else if self.watch.ended {
            "  EXITED"
        } else {
            ""
        };
        let title = format!(
            "v8tap top: {}  {} samples in {window}{filter}{state}",
            self.watch.title,
            self.samples().len()
        );
        let stall = match profile.stalls.len().checked_sub(1) {
            Some(latest) => {
                let ago =
                    self.watch.refreshed.saturating_sub(profile.stalls[latest].end) / 1_000_000_000;
                Line::from(format!(
                    "Latest stall, {ago} s ago: {}",
                    stalls::Row::new(profile, latest).headline()
                ))
                .red()
            }
            None => Line::from(if profile.counters.loop_ns > 0 {
                "No stalls"
            } else {
                "No event loop is watched"
            }),
        };
        vec![Line::from(printable(&title).into_owned()).bold(), stall]
    }

    /// The tier that each function had when it was last seen.
    fn tiers(&self) -> HashMap<Id<Function>, Tier> {
        let (profile, mut tiers) = (self.watch.profile(), HashMap::default());
        let mut seen = foldhash::HashSet::default();
        for sample in self.samples().iter().rev() {
            let stacks =
                std::iter::successors(Some(sample.stack), |&stack| profile.stacks[stack].caller);
            for stack in stacks.take_while(|&stack| seen.insert(stack)) {
                let frame = &profile.frames[profile.stacks[stack].frame];
                profile
                    .tier_of(frame)
                    .inspect(|&tier| _ = tiers.entry(frame.function).or_insert(tier));
            }
        }
        tiers
    }

    fn draw_table(&mut self, frame: &mut Frame, area: Rect) {
        let (profile, whole, tiers) =
            (self.watch.profile(), self.samples().len() as u64, self.tiers());
        let rows = self.rows.iter().map(|row| {
            let function = &profile.functions[row.function];
            let tier = tiers
                .get(&row.function)
                .map_or_else(|| format!("{:?}", function.kind), |tier| format!("{tier:?}"));
            Row::new([
                Line::from(percent(row.self_samples, whole)),
                Line::from(percent(row.total, whole)),
                Line::from(tier.to_lowercase()).fg(colour(function.kind)),
                Line::from(function.title()),
            ])
        });
        let (own, total) =
            if self.by_total { ("  self", "▼total") } else { (" ▼self", " total") };
        let widths = [
            Constraint::Length(6),
            Constraint::Length(6),
            Constraint::Length(9),
            Constraint::Fill(1),
        ];
        let table = Table::new(rows, widths)
            .column_spacing(2)
            .header(Row::new([own, total, "tier", "function"]).bold());
        frame.render_stateful_widget(
            table.row_highlight_style(Style::new().reversed()),
            area,
            &mut self.table,
        );
    }

    fn draw_function(&self, function: Id<Function>, frame: &mut Frame, area: Rect) {
        let (profile, samples) = (self.watch.profile(), self.samples());
        let whole = samples.len() as u64;
        let tree = CallTree::between(
            profile,
            samples,
            &Focus::default(),
            &[function].into_iter().collect(),
        );
        let callers = tree.bottom_up(tree.samples() / CALLER_PARTS).into_iter().map(|row| {
            Line::from(format!(
                "{} {}{}",
                percent(row.total, whole),
                " ".repeat(row.depth),
                row.label.title(profile)
            ))
        });
        let mut lines = profile.lines(samples);
        lines.retain(|row| row.function == function);
        lines.sort_by_key(|row| row.line);
        let lines = lines.into_iter().map(|row| {
            let (number, text) = (
                row.line.map_or_else(|| "?".into(), |line| line.to_string()),
                row.text.map_or("", |text| &profile.texts[text].0),
            );
            Line::from(format!(
                "{} {} {number:>6}  {}",
                percent(row.self_samples, whole),
                percent(row.total, whole),
                printable(text)
            ))
        });
        let [above, below] = Layout::vertical([Constraint::Fill(1); 2]).areas(area);
        frame.render_widget(
            Paragraph::new(callers.collect::<Vec<_>>()).block(Block::bordered().title("Callers")),
            above,
        );
        frame.render_widget(
            Paragraph::new(lines.collect::<Vec<_>>())
                .block(Block::bordered().title("Lines: self, total")),
            below,
        );
    }
}
