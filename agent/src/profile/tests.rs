use proptest::prelude::*;

use super::*;

/// Adds a sample. Its stack is written root first; a name in capitals is native, and `k` is the kernel.
pub(crate) fn add_sample<'a>(
    profile: &mut Profile,
    names: impl IntoIterator<Item = &'a str>,
    complete: bool,
) {
    let mut caller = None;
    for name in names {
        let kind = if name == "k" {
            Kind::Kernel
        } else if name.starts_with(char::is_uppercase) {
            Kind::Native
        } else {
            Kind::Js
        };
        let frame =
            profile.frames.intern(Frame::of(profile.functions.intern(Function::named(kind, name))));
        caller = Some(profile.stacks.intern(Stack { caller, frame }));
    }
    let time = profile.samples.last().map_or(1000, |last| last.time + 7);
    let thread = profile.threads.intern(Thread {
        pid: 1,
        process_start: 2,
        tid: 3,
        name: "main".into(),
        labels: None,
    });
    let event = profile.events.intern(Event(Event::CPU.into()));
    profile.samples.push(Sample {
        time,
        weight: 5,
        thread,
        event,
        stack: caller.unwrap(),
        state: VmState::Js,
        complete,
    });
}

fn profile_of(stacks: &[&str]) -> Profile {
    let mut profile = Profile::default();
    for stack in stacks {
        add_sample(
            &mut profile,
            stack.trim_start_matches("... ").split(' '),
            !stack.starts_with("..."),
        );
    }
    profile
}

fn focus_on(profile: &Profile, name: &str) -> Focus {
    profile
        .functions
        .iter()
        .filter(|(_, function)| function.name == name)
        .map(|(id, _)| id)
        .collect()
}

fn tree_text(profile: &Profile, rows: &[TreeRow]) -> Vec<String> {
    let name =
        |row: &TreeRow| row.label.function(profile).map_or(Label::CUT, |function| &function.name);
    rows.iter()
        .map(|row| {
            format!("{}{} {}/{}", "-".repeat(row.depth), name(row), row.self_samples, row.total)
        })
        .collect()
}

fn flat_text(profile: &Profile, rows: &[FlatRow]) -> Vec<String> {
    rows.iter()
        .map(|row| {
            format!("{} {}/{}", profile.functions[row.function].name, row.self_samples, row.total)
        })
        .collect()
}

const STACKS: [&str; 5] = ["a b c", "a b c", "a b b", "a c", "... b"];

#[test]
fn views_have_the_known_weights() {
    let profile = profile_of(&STACKS);
    let tree = CallTree::of_callees(&profile, &Focus::default());
    assert_eq!(flat_text(&profile, &tree.flat()), ["c 3/3", "b 2/4", "a 0/4"]);
    assert_eq!(
        tree_text(&profile, &tree.top_down(0)),
        ["a 0/4", "-b 0/3", "--c 2/2", "--b 1/1", "-c 1/1", "<cut> 0/1", "-b 1/1"]
    );
    assert_eq!(tree_text(&profile, &tree.top_down(3)), ["a 0/4", "-b 0/3"]);
    assert_eq!(tree_text(&profile, &tree.bottom_up(2)), ["c 0/3", "-b 0/2", "--a 2/2", "b 0/2"]);
    assert_eq!(tree_text(&profile, &tree.pruned(3).top_down(0)), ["a 1/4", "-b 3/3", "<cut> 1/1"]);
}

#[test]
fn focus_roots_both_trees_at_the_function() {
    let profile = profile_of(&STACKS);
    let focus = focus_on(&profile, "b");
    assert_eq!(
        tree_text(&profile, &CallTree::of_callees(&profile, &focus).top_down(0)),
        ["b 1/4", "-c 2/2", "-b 1/1"]
    );
    assert_eq!(
        tree_text(&profile, &CallTree::of_callers(&profile, &focus).bottom_up(0)),
        ["b 0/4", "-a 2/2", "-b 0/1", "--a 1/1", "-<cut> 1/1"]
    );
}

#[test]
fn skipped_functions_give_their_time_to_their_callers() {
    let mut profile = profile_of(&STACKS);
    profile.skip_functions(|function| function.name == "b");
    let tree = CallTree::of_callees(&profile, &Focus::default());
    assert_eq!(tree_text(&profile, &tree.top_down(0)), ["a 1/4", "-c 3/3"]);
}

#[test]
fn c_entry_is_the_outermost_native_function_under_js() {
    let profile = profile_of(&[
        "Main a Zlib Deflate",
        "Main a Zlib Write k",
        "Main a Zlib",
        "Main a Sort b",
        "Main Poll",
    ]);
    assert_eq!(flat_text(&profile, &profile.c_entries()), ["Zlib 1/3"]);
}

#[test]
fn very_deep_stack_needs_no_deep_recursion() {
    let mut profile = Profile::default();
    add_sample(&mut profile, ["a", "b"].into_iter().cycle().take(200_000), true);
    let tree = CallTree::of_callees(&profile, &Focus::default());
    assert_eq!((tree.top_down(0).len(), tree.bottom_up(0).len()), (200_000, 200_000));
    assert_eq!(flat_text(&profile, &tree.flat()), ["b 1/1", "a 0/1"]);
}

#[test]
fn wall_time_follows_a_jump_of_the_clock() {
    let anchors =
        vec![Anchor { monotonic: 100, wall: 5100 }, Anchor { monotonic: 200, wall: 9200 }];
    let profile = Profile { anchors, ..Profile::default() };
    assert_eq!([50, 150, 250].map(|time| profile.wall_time(time)), [5050, 5150, 9250]);
}

#[test]
fn printable_text_keeps_every_script_and_no_control() {
    assert_eq!(printable("имя\n\x1b[2J\u{202e}名"), "имя\\n\\u{1b}[2J\\u{202e}名");
}

pub(crate) fn any_stacks() -> impl Strategy<Value = Vec<(Vec<&'static str>, bool)>> {
    let stack = prop::collection::vec(prop::sample::select(&["a", "b", "c", "D", "k"][..]), 1..7);
    prop::collection::vec((stack, any::<bool>()), 1..40)
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn flat_view_agrees_with_counting(stacks in any_stacks()) {
        let mut profile = Profile::default();
        for (stack, complete) in &stacks {
            add_sample(&mut profile, stack.iter().copied(), *complete);
        }
        let tree = CallTree::of_callees(&profile, &Focus::default());
        let leaves = tree.bottom_up(0);
        prop_assert_eq!(tree.flat().len(), profile.functions.len());
        for row in tree.flat() {
            let name = profile.functions[row.function].name.as_str();
            prop_assert_eq!(row.total as usize, stacks.iter().filter(|(stack, _)| stack.contains(&name)).count());
            prop_assert_eq!(row.self_samples as usize, stacks.iter().filter(|(stack, _)| stack.last() == Some(&name)).count());
            let as_leaf = leaves.iter().find(|leaf| leaf.depth == 0 && leaf.label == Label::Function(row.function));
            prop_assert_eq!(as_leaf.map_or(0, |leaf| leaf.total), row.self_samples);
        }
    }
}

#[test]
fn overloads_are_their_own_counterparts() {
    let mut profile = Profile::default();
    let overload = |identity| Function { identity, ..Function::named(Kind::Native, "Hash") };
    let ids = [1, 2, 3].map(|identity| Some(profile.functions.intern(overload(identity))));
    assert_eq!(profile.counterparts_in(&profile), ids);
}
