//! A trace and a pack of each released format version opens, whole. Never replace the files in `tests/data`.

use crate::support::{Lab, text};

#[test]
fn version_1_gives_the_profile_that_it_gave_on_release() {
    let (lab, data) = (Lab::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data"));
    let stored = "cache/callgrove/objects/18e85207daf27f21a1a5ddd87e0d8a3bcc464e1a";
    lab.run(&format!("mkdir -p {stored}; cp '{data}/v1.elf' {stored}/1368; cp '{data}/v1.trace' out.trace"));
    let output = lab.try_run("analyze --folded");
    assert_eq!(
        (text(&output.stdout).as_str(), text(&output.stderr).as_str()),
        (include_str!("../data/v1.folded"), "")
    );
    let profile = lab.folded("");
    crate::support::assert_near(profile.ms(";thrice;count;") / profile.ms(";once;count;"), 3.0, 0.2);
}

/// It holds two ranks of `tests/programs/cuda/app.c`, with waits, the heap, threads' creators and page faults.
#[test]
fn a_pack_of_version_1_gives_the_answers_that_it_gave_on_release() {
    let (lab, pack) = (Lab::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/v1.profile"));
    for case in include_str!("../data/v1.profile.txt").split("# ").skip(1) {
        let (options, expected) = case.split_once('\n').unwrap();
        assert_eq!(lab.run(&format!("analyze --folded {options} '{pack}'")), expected, "{options}");
    }
    assert_eq!(lab.folded(&format!("'{pack}'")).weight(";solve;"), 2 * 100_000_000);
}
