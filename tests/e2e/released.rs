//! A trace of each released format version opens, whole. Never replace the files in `tests/data`.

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
