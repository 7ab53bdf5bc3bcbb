//! The manual's commands, and what it says they print.

use crate::{Dir, REAL_TRACE};

const PAGE: &str = include_str!("../../docs/sizing.md");

#[test]
fn every_command_prints_what_the_manual_shows() {
    let dir = Dir::with_trace(REAL_TRACE);
    let page = PAGE.replace("\r\n", "\n").replace("\\\n", "");
    let blocks = page.split("```console\n").skip(1);
    let sessions = blocks.map(|block| block.split_once("```").unwrap().0);
    let commands: Vec<_> = sessions
        .flat_map(|session| session.split("$ ringpool ").skip(1))
        .collect();
    assert!(!commands.is_empty());
    for command in commands {
        let (arguments, shown) = command.split_once('\n').unwrap();
        let ended = dir.run(arguments);
        assert_eq!(ended.code, 0, "{arguments}: {}", ended.stderr);
        let mut printed = ended.stdout.lines();
        for line in shown.lines().filter(|&line| line != "...") {
            let found = printed.any(|printed| printed == line);
            assert!(found, "{line:?} is not in:\n{}", ended.stdout);
        }
    }
}

#[test]
fn every_option_and_json_key_is_named() {
    let dir = Dir::with_trace("timestamp\n1750000000\n");
    for call in [
        "plan --rate 1 --service 1s",
        "fit trace.csv --service 1ms",
        "replay trace.csv --service 1ms --capacity 1",
        "sweep --service 1ms --workers 1 --capacity 4 --tasks 100",
    ] {
        let help = dir.run(&format!("{call} --help")).stdout;
        let words = help.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        for option in words.filter(|word| word.starts_with("--")) {
            assert!(PAGE.contains(option), "{option}");
        }
        let answer = dir.json(call);
        let objects = [&answer, &answer["runs"][0]].map(|value| value.as_object());
        for key in objects.into_iter().flatten().flat_map(|map| map.keys()) {
            assert!(PAGE.contains(&format!("`{key}`")), "{key}");
        }
    }
}
