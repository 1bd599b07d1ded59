//! The code that V8 prints under `--print-code` and `--print-opt-code`, amid the program's own output.

use std::io::{self, BufRead, Read};

use crate::profile::{Code, Function, Kind, Listing, Position, Profile, Tier};
use crate::v8::Source;

/// A longer line is read as several, none of which means anything.
const MAX_LINE_BYTES: u64 = 1 << 20;
/// Input that has no code in this much is something else.
const MAX_BYTES_BEFORE_CODE: usize = 64 << 20;
const MAX_SOURCE_BYTES: usize = 16 << 20;

/// One piece of code, as it was printed.
#[derive(Debug, Default)]
pub struct Printed {
    name: String,
    kind: String,
    /// Where its first instruction was.
    pub address: u64,
    /// Its size in bytes.
    pub size: u32,
    instructions: Vec<(u32, String)>,
    /// Offsets in the code, with offsets in some script.
    positions: Vec<(u32, u32)>,
    /// The function's text from its parameters on, and where in its script that starts.
    source: String,
    source_start: u32,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Section {
    #[default]
    Outside,
    Source,
    Instructions,
    Positions,
    Tables,
}

/// Every piece of code in `input`.
pub fn read(mut input: impl BufRead) -> io::Result<Vec<Printed>> {
    let (mut all, mut code, mut section) = (Vec::new(), Printed::default(), Section::Outside);
    let (mut bytes, mut total) = (Vec::new(), 0);
    while input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)? > 0 {
        total += bytes.len();
        if all.is_empty() && code.instructions.is_empty() && total > MAX_BYTES_BEFORE_CODE {
            break;
        }
        let line = String::from_utf8_lossy(&bytes);
        let line = line.trim_end_matches(['\r', '\n']);
        let is_heading = line.trim_end().ends_with(" ---") && line.contains("--- ");
        if !code.instructions.is_empty() && (is_heading || line.starts_with("kind = ")) {
            all.push(std::mem::take(&mut code));
            section = Section::Outside;
        }
        if line.trim_end().ends_with("--- Raw source ---") {
            (code, section) = (Printed::default(), Section::Source);
        } else if is_heading {
            section = Section::Outside;
        } else {
            section = code.add_line(section, line);
        }
        bytes.clear();
    }
    all.extend(Some(code).filter(|code| !code.instructions.is_empty()));
    Ok(all)
}

fn hex(word: &str) -> Option<u64> {
    u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()
}

/// The first word of `text`, and the rest.
fn first_word(text: &str) -> (&str, &str) {
    text.trim_start().split_once(char::is_whitespace).unwrap_or((text.trim_start(), ""))
}

impl Printed {
    /// Returns the section of the next line.
    fn add_line(&mut self, section: Section, line: &str) -> Section {
        match (section, line.trim_end().split_once(" = ")) {
            (Section::Source, _) if self.source.len() < MAX_SOURCE_BYTES => {
                self.source.extend([line, "\n"]);
            }
            (Section::Outside, Some(("kind", kind))) => {
                (self.kind, self.name) = (kind.into(), String::new());
            }
            (Section::Outside, Some(("name", name))) => self.name = name.into(),
            (Section::Outside, Some(("source_position", at))) => {
                self.source_start = at.parse().unwrap_or(0);
            }
            (Section::Outside, Some(("Instructions (size", size))) => {
                self.size =
                    size.split([')', ',']).next().and_then(|size| size.parse().ok()).unwrap_or(0);
                return Section::Instructions;
            }
            (Section::Outside | Section::Source, _) => {}
            _ if line.starts_with("Source positions") => return Section::Positions,
            _ if [
                "Inlined functions",
                "Deoptimization",
                "Safepoints",
                "RelocInfo",
                "Handler Table",
            ]
            .iter()
            .any(|title| line.starts_with(title)) =>
            {
                return Section::Tables;
            }
            (Section::Instructions, _) => drop(self.add_instruction(line)),
            (Section::Positions, _) => {
                let (offset, rest) = first_word(line);
                self.positions.extend(
                    u32::from_str_radix(offset, 16).ok().zip(first_word(rest).0.parse().ok()),
                );
            }
            (Section::Tables, _) => drop(self.add_relocation(line)),
        }
        section
    }

    /// `ADDRESS OFFSET BYTES TEXT`. The offset is decimal in old versions, so the address counts.
    fn add_instruction(&mut self, line: &str) -> Option<()> {
        let (address, rest) = first_word(line);
        let (address, (offset, rest)) = (hex(address)?, first_word(rest));
        if self.instructions.is_empty() {
            self.address = Some(address).filter(|_| offset == "0")?;
        }
        let offset = u32::try_from(address.checked_sub(self.address)?).ok()?;
        let follows = self.instructions.last().is_none_or(|last| last.0 < offset);
        let text = first_word(rest).1.trim().trim_start_matches("REX.W ");
        (follows && offset < self.size).then(|| {
            self.instructions.push((offset, text.split_whitespace().collect::<Vec<_>>().join(" ")));
        })
    }

    /// Old versions have `ADDRESS position (OFFSET)` among the relocations.
    fn add_relocation(&mut self, line: &str) -> Option<()> {
        let (address, rest) = first_word(line);
        let position = rest.trim().trim_start_matches("statement ").strip_prefix("position")?;
        let offset = u32::try_from(hex(address)?.checked_sub(self.address)?).ok()?;
        self.positions.push((offset, position.trim().trim_matches(['(', ')']).parse().ok()?));
        Some(())
    }

    /// Whether it may be code of `function`. Baseline code is printed without a name.
    pub fn may_be(&self, function: &Function) -> bool {
        self.name.is_empty() || function.kind != Kind::Js || function.name.ends_with(&self.name)
    }

    /// Its code, for a profile that has no other word of it.
    pub fn code(&self, profile: &mut Profile) -> Code {
        let (kind, tier) = match self.kind.as_str() {
            "TURBOFAN" | "TURBOFAN_JS" | "OPTIMIZED_FUNCTION" => (Kind::Js, Some(Tier::Turbofan)),
            "MAGLEV" => (Kind::Js, Some(Tier::Maglev)),
            "BASELINE" => (Kind::Js, Some(Tier::Sparkplug)),
            "FUNCTION" => (Kind::Js, None),
            "REGEXP" => (Kind::Regexp, None),
            kind if kind.to_uppercase().starts_with("WASM") => (Kind::Wasm, None),
            _ => (Kind::Builtin, None),
        };
        let name = if self.name.is_empty() { Function::ANONYMOUS } else { &self.name };
        let function = profile.functions.intern(Function::named(kind, name));
        Code::at(self.address..self.address.saturating_add(self.size.into()), function, tier)
    }

    /// Its listing, as that of `code`. Lines count from the start of the function, if that is not known.
    pub fn listing(mut self, profile: &Profile, code: &Code) -> Listing {
        let start =
            profile.functions[code.function].position.unwrap_or(Position { line: 1, column: 1 });
        let source = Source::new(self.source.trim_end().into());
        let number = |line: u32| line.saturating_add(start.line).saturating_sub(1);
        // V8 does not say which positions are an inlined function's, but those lie elsewhere.
        let place = |at: u32| {
            let Position { line, column } = source.position(at.checked_sub(self.source_start)?)?;
            let column = if line == 1 {
                column.saturating_add(start.column).saturating_sub(1)
            } else {
                column
            };
            (!self.source.is_empty())
                .then(|| (code.function, Some(Position { line: number(line), column })))
        };
        self.positions.sort_by_key(|&(offset, _)| offset);
        let lines = (1..).map_while(|line| {
            Some((code.function, number(line), source.indented(Position { line, column: 1 })?))
        });
        Listing {
            places: self
                .positions
                .iter()
                .map(|&(offset, at)| (offset, place(at).into_iter().collect()))
                .collect(),
            source: lines.filter(|_| !self.source.is_empty()).collect(),
            printed: self.instructions,
            ..Listing::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const OLD: &str = "\
tick--- Raw source ---
(a) {
  return a + 1;
}

--- Optimized code ---
source_position = 10
kind = OPTIMIZED_FUNCTION
name = inc
Instructions (size = 13)
0x3b3a1e0     0  55             push rbp
0x1 is what the program says
0x3b3a1e1     1  4889e5         REX.W movq rbp,rsp
0x3b3a1ec    12  c3             ret

RelocInfo (size = 4)
0x3b3a1e1  statement position  (18)
--- End code ---
";

    #[test]
    fn old_shape_has_decimal_offsets_and_positions_among_its_relocations() {
        for text in [OLD.into(), OLD.replace('\n', "\r\n")] {
            let (printed, mut profile) =
                (read(text.as_bytes()).unwrap().remove(0), Profile::default());
            let code = printed.code(&mut profile);
            let listing = printed.listing(&profile, &code);
            assert_eq!(
                (code.address, code.size, code.tier),
                (0x3b3_a1e0, 13, Some(Tier::Turbofan))
            );
            assert_eq!(listing.printed[1..], [(1, "movq rbp,rsp".into()), (12, "ret".into())]);
            assert_eq!(
                listing.places,
                [(1, vec![(code.function, Some(Position { line: 2, column: 3 }))])]
            );
            assert_eq!(listing.source[1], (code.function, 2, "  return a + 1;".into()));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn lines_in_any_order_give_ordered_instructions(lines in prop::collection::vec(prop::sample::select(OLD.lines().collect::<Vec<_>>()), 0..80)) {
            let mut profile = Profile::default();
            for printed in read(lines.join("\n").as_bytes()).unwrap() {
                let code = printed.code(&mut profile);
                let listing = printed.listing(&profile, &code);
                prop_assert!(listing.printed.is_sorted_by(|a, b| a.0 < b.0));
                prop_assert!(listing.printed.iter().all(|&(offset, _)| offset < code.size));
            }
        }
    }
}
