//! Folded stacks, and the flame graph that inferno draws from them.

use std::io::{self, Write};

use foldhash::HashMap;
use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{self, Direction, Options, TextTruncateDirection};

use crate::profile::{CallTree, Focus, Kind, Label, Profile};

/// Frames narrower than this share of the graph, in percent, are not drawn.
const MIN_WIDTH_PERCENT: f64 = 0.01;

/// The frames' texts, each made once.
struct Titles<'a>(&'a Profile, HashMap<Label, String>);

impl Titles<'_> {
    fn get(&mut self, label: Label) -> &str {
        // A semicolon would split the frame in two.
        self.1.entry(label).or_insert_with(|| label.title(self.0).replace(';', ":"))
    }

    /// Calls `visit` with the line of each path of `tree`.
    fn fold(
        &mut self,
        tree: &CallTree,
        mut visit: impl FnMut(&str) -> io::Result<()>,
    ) -> io::Result<()> {
        let (mut line, mut labels) = (String::new(), Vec::new());
        tree.paths().try_for_each(|(path, samples)| {
            labels.extend(path);
            line.clear();
            while let Some(label) = labels.pop() {
                line += self.get(label);
                line.push(if labels.is_empty() { ' ' } else { ';' });
            }
            line += &samples.to_string();
            visit(&line)
        })
    }
}

pub(super) fn write_folded(
    profile: &Profile,
    focus: &Focus,
    out: &mut impl Write,
) -> io::Result<()> {
    Titles(profile, HashMap::default())
        .fold(&CallTree::of_callees(profile, focus), |line| writeln!(out, "{line}"))
}

pub(super) fn write_svg(profile: &Profile, focus: &Focus, out: &mut impl Write) -> io::Result<()> {
    if profile.samples.is_empty() {
        return Err(io::Error::other("there are no samples to draw"));
    }
    // What would not be drawn is not spelled out either: the lines of a large profile take gigabytes.
    let least = (profile.samples.len() as f64 * MIN_WIDTH_PERCENT / 100.0) as u64;
    let tree = CallTree::of_callees(profile, focus).pruned(least);
    let (mut titles, mut lines) = (Titles(profile, HashMap::default()), Vec::new());
    titles.fold(&tree, |line| {
        lines.push(line.to_owned());
        Ok(())
    })?;
    let mut palette = PaletteMap::default();
    palette.insert("", colour(Kind::Unknown, ""));
    for (label, title) in titles.1 {
        let kind = label.function(profile).map_or(Kind::Unknown, |function| function.kind);
        palette.insert(&title, colour(kind, &title));
    }

    let mut options = Options::default();
    // With the roots on top, the first screen shows something however deep the stacks are.
    options.direction = Direction::Inverted;
    options.bgcolors = Some(BackgroundColor::Grey);
    options.title = "v8tap".into();
    options.subtitle = Some("green: JS, teal: wasm and regexps, yellow: builtins, blue: native, orange: kernel, grey: unknown".into());
    options.palette_map = Some(&mut palette);
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.min_width = MIN_WIDTH_PERCENT;
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)
}

/// One hue for each kind of code, shaded by name so that neighbours differ.
fn colour(kind: Kind, title: &str) -> Color {
    let [r, g, b] = match kind {
        Kind::Js => [110, 200, 100],
        Kind::Wasm | Kind::Regexp => [80, 195, 185],
        Kind::Builtin => [220, 205, 90],
        Kind::Native => [125, 160, 220],
        Kind::Kernel => [220, 140, 70],
        Kind::Unknown => [175, 175, 175],
    }
    .map(|channel: u8| channel + (crc32fast::hash(title.as_bytes()) % 32) as u8);
    Color { r, g, b }
}
