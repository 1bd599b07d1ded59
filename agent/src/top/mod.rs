//! `v8tap top`: the hottest functions of running processes, live in a terminal.

mod screen;

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, KeyCode, KeyEvent, KeyModifiers};
use ratatui::widgets::TableState;

use crate::live::{Sampling, Watch};
use crate::output::{Output, dated_recording};
use crate::profile::{CallTree, FlatRow, Focus, Function, Id, Sample};
use crate::recording::Writer;

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
const WINDOW: Duration = Duration::from_secs(10);
const PAGE_ROWS: u16 = 20;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Table,
    Filtering,
    /// The callers and the lines of a function.
    Opened(Id<Function>),
}

struct Top {
    watch: Watch,
    mode: Mode,
    paused: bool,
    by_total: bool,
    whole_time: bool,
    filter: String,
    message: String,
    rows: Vec<FlatRow>,
    table: TableState,
}

/// Shows `pids` until the user quits.
pub fn run(pids: Vec<u32>, sampling: Sampling) -> Result<()> {
    ensure!(
        std::io::stdout().is_terminal(),
        "top needs a terminal; `v8tap record -p PID -d 10s` prints a summary"
    );
    let mut top = Top {
        watch: Watch::start(pids, sampling)?,
        mode: Mode::Table,
        paused: false,
        by_total: false,
        whole_time: false,
        filter: String::new(),
        message: String::new(),
        rows: Vec::new(),
        table: TableState::new().with_selected(0),
    };
    let result = top.show(&mut ratatui::try_init()?);
    ratatui::restore();
    result
}

impl Top {
    fn show(&mut self, terminal: &mut DefaultTerminal) -> Result<()> {
        let mut refreshed = Instant::now();
        loop {
            terminal.draw(|frame| self.draw(frame))?;
            if event::poll(REFRESH_INTERVAL.saturating_sub(refreshed.elapsed()))?
                && let Some(key) = event::read()?.as_key_press_event()
                && !self.press(key)
            {
                return Ok(());
            }
            if refreshed.elapsed() >= REFRESH_INTERVAL {
                refreshed = Instant::now();
                if !self.paused {
                    self.refresh();
                }
            }
        }
    }

    fn refresh(&mut self) {
        // When its oldest part is dropped, the profile numbers its functions anew.
        let opened = if let Mode::Opened(id) = self.mode {
            Some(self.watch.profile().functions[id].clone())
        } else {
            None
        };
        self.watch.refresh();
        if let Some(opened) = opened {
            let found =
                self.watch.profile().functions.iter().find(|(_, function)| **function == opened);
            self.mode = found.map_or(Mode::Table, |(id, _)| Mode::Opened(id));
        }
        if let Some(notice) = self.watch.notices.pop() {
            self.message = notice;
        }
        self.count();
    }

    /// The samples that are shown.
    fn samples(&self) -> &[Sample] {
        let profile = self.watch.profile();
        let end = if self.watch.ended {
            profile.samples.last().map_or(0, |last| last.time)
        } else {
            self.watch.refreshed
        };
        let start = if self.whole_time { 0 } else { end.saturating_sub(WINDOW.as_nanos() as u64) };
        &profile.samples[profile.samples_in(&(start..u64::MAX))]
    }

    fn count(&mut self) {
        let (profile, all, filter) =
            (self.watch.profile(), Focus::default(), self.filter.to_lowercase());
        let selected = self
            .table
            .selected()
            .filter(|&row| row > 0)
            .and_then(|row| Some(self.rows.get(row)?.function));
        self.rows = CallTree::between(profile, self.samples(), &all, &all).flat();
        self.rows
            .retain(|row| profile.functions[row.function].title().to_lowercase().contains(&filter));
        if self.by_total {
            self.rows.sort_by_key(|row| std::cmp::Reverse(row.total));
        }
        self.table.select(Some(
            self.rows.iter().position(|row| Some(row.function) == selected).unwrap_or(0),
        ));
    }

    /// Returns whether to go on.
    fn press(&mut self, key: KeyEvent) -> bool {
        self.message.clear();
        match (self.mode, key.code) {
            (_, KeyCode::Char('c')) if key.modifiers == KeyModifiers::CONTROL => return false,
            (Mode::Filtering, KeyCode::Char(c)) => self.filter.push(c),
            (Mode::Filtering, KeyCode::Backspace) => drop(self.filter.pop()),
            (Mode::Filtering, KeyCode::Enter)
            | (Mode::Opened(_), KeyCode::Esc | KeyCode::Enter | KeyCode::Left) => {
                self.mode = Mode::Table;
            }
            (_, KeyCode::Esc) => (self.mode, self.filter) = (Mode::Table, String::new()),
            (_, KeyCode::Char('q')) => return false,
            (_, KeyCode::Char('/')) => self.mode = Mode::Filtering,
            (_, KeyCode::Char('s')) => self.by_total ^= true,
            (_, KeyCode::Char('a')) => self.whole_time ^= true,
            (_, KeyCode::Char('p' | ' ')) => self.paused ^= true,
            (_, KeyCode::Char('w')) => {
                self.message = self.save().unwrap_or_else(|error| format!("{error:#}"));
            }
            (_, code) => {
                self.move_about(code);
                return true;
            }
        }
        self.count();
        true
    }

    fn move_about(&mut self, code: KeyCode) {
        match code {
            KeyCode::Down | KeyCode::Char('j') => self.table.select_next(),
            KeyCode::Up | KeyCode::Char('k') => self.table.select_previous(),
            KeyCode::PageDown => self.table.scroll_down_by(PAGE_ROWS),
            KeyCode::PageUp => self.table.scroll_up_by(PAGE_ROWS),
            KeyCode::Enter | KeyCode::Right => {
                let row = self.table.selected().and_then(|row| self.rows.get(row));
                self.mode = row.map_or(self.mode, |row| Mode::Opened(row.function));
            }
            _ => {}
        }
    }

    fn save(&self) -> Result<String> {
        let output = Output::beside_others(&dated_recording())?;
        output.file().write_all(&Writer::whole(self.watch.profile())?)?;
        Ok(format!("Wrote {}", output.publish()?.1.display()))
    }
}
