//! What `analyze` writes, and what it refuses.

use crate::support::{Lab, assert_near};

#[test]
fn every_output_shows_the_same_profile() {
    let lab = lab!();
    lab.build("bakery.c");
    let knead = lab.profile("./app").ms(";knead;");

    let tree = lab.run("analyze");
    assert_eq!(tree, lab.run("analyze --text out.trace"));
    let row = tree.lines().find(|row| row.contains("knead")).unwrap();
    assert_near(row.split_whitespace().next().unwrap().parse().unwrap(), knead, 0.5);

    let svg = lab.run("analyze --flamegraph -o graph.svg; cat graph.svg");
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let svg = roxmltree::Document::parse_with_options(&svg, options).unwrap();
    let title = svg.descendants().find_map(|node| node.text()?.strip_prefix("knead (")).unwrap();
    assert_near(title.split(' ').next().unwrap().replace(',', "").parse().unwrap(), knead * 1000.0, 0.5);

    let samples = lab.folded("--metric samples").0.iter().map(|(_, count)| count).sum::<u64>();
    assert_eq!(lab.summary()["samples"], samples);
    assert_eq!(
        lab.run("RAYON_NUM_THREADS=1 analyze --flamegraph"),
        lab.run("RAYON_NUM_THREADS=5 analyze --flamegraph")
    );
}

#[test]
fn a_run_with_no_samples_has_every_output() {
    let lab = lab!();
    lab.run("rec -F 1 -- true");
    assert_eq!(lab.summary()["samples"], 0);
    assert!(lab.run("analyze").contains("<too short to sample>"));
    assert!(lab.run("analyze --flamegraph --metric samples").contains("</svg>"));
}

#[test]
fn each_command_writes_its_completions_and_its_manual_page() {
    let lab = Lab::new();
    for (command, option) in [("rec", "sampler"), ("analyze", "flamegraph")] {
        for form in ["--completions bash", "--completions zsh", "--completions fish", "--man"] {
            assert!(lab.run(&format!("{command} {form}")).contains(option), "{command} {form}");
        }
    }
}

#[test]
fn the_input_is_never_overwritten() {
    let lab = lab!();
    lab.run("rec -- true; cp out.trace copy; ln out.trace alias");
    assert!(lab.fails(1, "analyze --folded -o alias").contains("is the input"));
    lab.run("cmp out.trace copy");
    assert!(lab.fails(1, "analyze --metric cycles").contains("cpu-time, samples"));
}

#[test]
fn what_is_no_trace_is_refused_by_name() {
    let lab = Lab::new();
    lab.run(r"touch empty; echo 'not a trace at all' >notes; mkfifo pipe; printf '\211CALLGROVE\r\n\7\0\0\0' >future");
    let cases = [
        ("absent", "No such file"),
        ("empty", "empty"),
        ("notes", "not a Callgrove trace"),
        ("bin", "folder"),
        ("pipe", "not a regular file"),
        ("future", "version is 7"),
    ];
    for (name, cause) in cases {
        let said = lab.fails(1, &format!("analyze {name}"));
        assert!(said.contains(&format!("cannot read {name}: ")) && said.contains(cause), "{said}");
    }
}
