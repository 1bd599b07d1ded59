//! An annotation, for a terminal.

use std::io::{self, Write};

use super::{Annotation, Version};
use crate::profile::printable;
use crate::report::percent;

impl Annotation<'_> {
    /// Writes each version's source, and then its instructions.
    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        for (index, version) in self.code.iter().enumerate() {
            out.write_all(if index == 0 { b"" } else { b"\n\n" })?;
            version.write_text(self.event, out)?;
        }
        Ok(())
    }
}

impl Version<'_> {
    /// The marks of heat, and the share.
    fn margin(&self, samples: u64, heat: u8) -> String {
        let share = if samples == 0 { String::new() } else { percent(samples, self.samples) };
        format!("{:>3} {share:6}", ">".repeat(heat.into()))
    }

    fn write_text(&self, event: &str, out: &mut impl Write) -> io::Result<()> {
        let tier = self.function.tier.map(|tier| format!(", {tier:?}")).unwrap_or_default();
        let host = self
            .inlined_in
            .as_ref()
            .map(|host| format!(", inlined into {}", printable(host.name)))
            .unwrap_or_default();
        writeln!(out, "{}{tier}{host}", self.title)?;
        writeln!(
            out,
            "{} samples of {}; {} bytes at {:#x}",
            self.samples,
            printable(event),
            self.size,
            self.address
        )?;
        for lines in self.source.chunk_by(|a, b| a.function == b.function) {
            let function = &lines[0].function;
            let file = function.file.unwrap_or_default();
            writeln!(
                out,
                "\n{:12}{}",
                "",
                printable(format!("{} {file}", function.name).trim_end())
            )?;
            for line in lines {
                let text = printable(&line.text.replace('\t', "    ")).into_owned();
                writeln!(
                    out,
                    "{}  {:6}  {text}",
                    self.margin(line.samples, line.heat),
                    line.number
                )?;
            }
        }
        let mut shown = None;
        for block in self.instructions.chunk_by(|a, b| a.block == b.block) {
            writeln!(out, "\n{:12}B{}:", "", block[0].block)?;
            for instruction in block {
                let innermost = instruction.source.first();
                if let Some(&index) =
                    innermost.filter(|_| std::mem::replace(&mut shown, innermost) != innermost)
                {
                    let line = &self.source[index];
                    let inlined = if instruction.inlined.is_empty() { "" } else { ", inlined" };
                    let heading = format!(
                        "{}:{}{inlined}  {}",
                        line.function.name,
                        line.number,
                        line.text.trim()
                    );
                    writeln!(out, "{:14}// {}", "", printable(heading.trim_end()))?;
                }
                let name =
                    instruction.target_name.map(|name| format!("  <{name}>")).unwrap_or_default();
                let (margin, text) = (
                    self.margin(instruction.samples, instruction.heat),
                    format!("{}{name}", instruction.text),
                );
                writeln!(out, "{margin}    {:#x}  {}", instruction.address, printable(&text))?;
            }
        }
        Ok(())
    }
}
