//! Splits a line of JS or of disassembly into the pieces that get a colour.

use std::sync::LazyLock;

use regex::Regex;

/// A class, or nothing, with its text.
pub type Token<'a> = (&'static str, &'a str);

static JS: LazyLock<Regex> = LazyLock::new(|| {
    let keywords = "async|await|break|case|catch|class|const|continue|default|delete|do|else|export|extends|false|\
        finally|for|function|if|import|in|instanceof|let|new|null|of|return|static|super|switch|this|throw|true|try|\
        typeof|undefined|var|void|while|yield";
    let string = r#""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`"#;
    let comment = r"//.*|/\*.*?(?:\*/|$)";
    let pattern = format!(
        r"(?<comment>{comment})|(?<string>{string})|(?<keyword>\b(?:{keywords})\b)|(?<number>\b\d[\w.]*)"
    );
    Regex::new(&pattern).expect("the pattern is valid")
});

static ASSEMBLY: LazyLock<Regex> = LazyLock::new(|| {
    let register = r"\b(?:[re]?(?:[a-d]x|[sd]i|[bsi]p)l?|[a-d][lh]|r\d+[bwdl]?|[xyz]mm\d+|[xwdsqv]\d+|[xw]zr|fp|lr)\b";
    let pattern = format!(
        r"(?<keyword>^[\w.]+)|(?<comment>;;.*|\(.*\))|(?<register>{register})|(?<number>\b\d\w*)"
    );
    Regex::new(&pattern).expect("the pattern is valid")
});

fn split<'a>(pattern: &'static Regex, text: &'a str) -> Vec<Token<'a>> {
    let (mut tokens, mut done) = (Vec::new(), 0);
    for found in pattern.captures_iter(text) {
        let (class, whole) = (
            pattern.capture_names().flatten().find(|name| found.name(name).is_some()),
            found.get_match(),
        );
        tokens.extend([
            ("", &text[done..whole.start()]),
            (class.unwrap_or_default(), whole.as_str()),
        ]);
        done = whole.end();
    }
    tokens.push(("", &text[done..]));
    tokens.retain(|(_, text)| !text.is_empty());
    tokens
}

/// The pieces of a line of JS.
pub fn of_js(line: &str) -> Vec<Token<'_>> {
    split(&JS, line)
}

/// The pieces of an instruction.
pub fn of_instruction(text: &str) -> Vec<Token<'_>> {
    split(&ASSEMBLY, text)
}
