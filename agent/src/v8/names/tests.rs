use proptest::prelude::*;

use super::*;

fn summary(name: &str) -> String {
    let Description { function, tier, .. } = parse(name);
    let position =
        function.position.map_or_else(String::new, |at| format!("{}:{}", at.line, at.column));
    let tier = tier.map_or_else(String::new, |tier| format!("{tier:?}"));
    format!(
        "{:?}|{}|{}|{position}|{tier}",
        function.kind,
        function.name,
        function.file.unwrap_or_default()
    )
}

#[test]
fn every_form_from_node_18_to_26() {
    for (name, expected) in [
        ("JS:*leaf /app/w.js:1:17", "Js|leaf|/app/w.js|1:17|Turbofan"),
        ("JS:o+leaf node:fs:3:4", "Js|leaf|node:fs|3:4|Maglev"),
        ("JS:*'open file:///a.mjs:3:4", "Js|open|file:///a.mjs|3:4|Turbofan"),
        ("JS:open /a.js:3:4", "Js|open|/a.js|3:4|Ignition"),
        ("LazyCompile:~get x /my app/w.js:2", "Js|get x|/my app/w.js|2:0|Ignition"),
        ("Function:^ /w.js:1", "Js|<anonymous>|/w.js|1:0|Sparkplug"),
        ("JS:~GET /users /app/w.js:2:1", "Js|GET /users|/app/w.js|2:1|Ignition"),
        ("JS:~a b evalmachine.<anonymous>:2:1", "Js|a b|evalmachine.<anonymous>|2:1|Ignition"),
        ("Eval:~ :1:1", "Js|<anonymous>||1:1|Ignition"),
        ("JS:wasm-function[0]-0-liftoff", "Wasm|wasm-function[0]|||Liftoff"),
        ("JS:js-to-wasm::i", "Builtin|js-to-wasm::i|||"),
        ("RegExp:a+,:b", "Regexp|a+,:b|||"),
        ("RegExp.> src: 'a: 'b' flags: 'g'", "Regexp|a: 'b|||"),
        ("Builtin:ArrayMap", "Builtin|ArrayMap|||"),
        ("BytecodeHandler:Ldar.Wide", "Builtin|LdarWideHandler|||"),
    ] {
        assert_eq!(summary(name), expected);
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_name_comes_back_whole(name in "[a-nя名][a-z ,:/~*\n0-9я名]{0,12}", folder in "[a-z я]{0,6}[a-z]", (mark, tier) in prop::sample::select(&TIER_MARKS[..]), line in 1..9999_u32) {
        let expected = format!("Js|{name}|/{folder}/a.js|{line}:7|{tier:?}");
        prop_assert_eq!(summary(&format!("JS:{mark}{name} /{folder}/a.js:{line}:7")), expected);
    }
}
