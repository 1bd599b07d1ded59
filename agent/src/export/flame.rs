//! Folded stacks, and the flame graph that inferno draws from them.

use std::io::{self, Write};

use foldhash::HashMap;
use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{self, Direction, Options, TextTruncateDirection};

use crate::profile::{CallTree, Focus, Kind, Label, Profile};

/// Frames narrower than this share of the graph, in percent, are not drawn.
const MIN_WIDTH_PERCENT: f64 = 0.01;

/// The frames' texts, each made once.
pub(crate) struct Titles<F>(F, HashMap<Label, String>);

impl<F: Fn(Label) -> String> Titles<F> {
    pub fn new(title: F) -> Self {
        Self(title, HashMap::default())
    }

    fn get(&mut self, label: Label) -> &str {
        // A semicolon would split the frame in two.
        self.1.entry(label).or_insert_with(|| self.0(label).replace(';', ":"))
    }

    /// Calls `visit` with the text and the samples of each path of `tree`.
    pub fn fold(
        &mut self,
        tree: &CallTree,
        mut visit: impl FnMut(&str, u64) -> io::Result<()>,
    ) -> io::Result<()> {
        let (mut line, mut labels) = (String::new(), Vec::new());
        tree.paths().try_for_each(|(path, samples)| {
            labels.extend(path);
            line.clear();
            while let Some(label) = labels.pop() {
                line += self.get(label);
                line.push(';');
            }
            visit(&line[..line.len() - 1], samples)
        })
    }
}

pub(super) fn write_folded(
    profile: &Profile,
    focus: &Focus,
    out: &mut impl Write,
) -> io::Result<()> {
    let tree = CallTree::of_callees(profile, focus);
    Titles::new(|label| label.title(profile))
        .fold(&tree, |stack, samples| writeln!(out, "{stack} {samples}"))
}

/// What would not be drawn is not spelled out either: the lines of a large profile take gigabytes.
pub(crate) fn visible(tree: &CallTree) -> CallTree {
    tree.pruned((tree.samples() as f64 * MIN_WIDTH_PERCENT / 100.0) as u64)
}

pub(super) fn write_svg(profile: &Profile, focus: &Focus, out: &mut impl Write) -> io::Result<()> {
    let (mut titles, mut lines) = (Titles::new(|label| label.title(profile)), Vec::new());
    titles.fold(&visible(&CallTree::of_callees(profile, focus)), |stack, samples| {
        lines.push(format!("{stack} {samples}"));
        Ok(())
    })?;
    let mut palette = PaletteMap::default();
    palette.insert("", colour(Kind::Unknown, ""));
    for (label, title) in titles.1 {
        let kind = label.function(profile).map_or(Kind::Unknown, |function| function.kind);
        palette.insert(&title, colour(kind, &title));
    }
    let legend = "green: JS, teal: wasm and regexps, yellow: builtins, blue: native, orange: kernel, grey: unknown";
    draw(&lines, legend, Some(&mut palette), out)
}

pub(crate) fn draw(
    lines: &[String],
    legend: &str,
    palette: Option<&mut PaletteMap>,
    out: &mut impl Write,
) -> io::Result<()> {
    if lines.is_empty() {
        return Err(io::Error::other("there are no samples to draw"));
    }
    let mut options = Options::default();
    // With the roots on top, the first screen shows something however deep the stacks are.
    options.direction = Direction::Inverted;
    options.bgcolors = Some(BackgroundColor::Grey);
    options.title = "v8tap".into();
    options.subtitle = Some(legend.into());
    options.palette_map = palette;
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
