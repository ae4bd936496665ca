//! The data-centric view.

use crate::support::{Lab, assert_near};

fn record(options: &str) -> Option<Lab> {
    let mut lab = Lab::new();
    lab.drop_privileges();
    if !lab.can("cc --version; test $(getconf PAGESIZE) = 4096; rec -e page-faults -- true") {
        crate::support::say_skipped("it needs cc, perf events and pages of 4 KiB");
        return None;
    }
    lab.build("variables.c");
    lab.run(&format!("rec -e cpu-time -e page-faults@10 {options} -- ./app"));
    Some(lab)
}

#[test]
fn each_fault_goes_to_the_variable_that_had_its_address_then() {
    let Some(lab) = record("-e heap") else { return };
    let data = lab.folded("--view data");
    let slack = 60.0 + data.weight("<lost samples>") as f64;
    for path in [
        "_start;.*;main;make_first;<heap block>;_start;.*;main;use;touch",
        "_start;.*;main;make_second;<heap block>;_start;.*;main;use;touch",
        "table;_start;.*;main;touch",
        "<small heap blocks>;_start;.*;main;use_small_blocks",
        "<stack of app>;.*;use_the_stack",
        "<file .*/mapped>;_start;.*;main;touch",
    ] {
        assert_near(data.weight(&format!("^;<data>;{path};")) as f64, 1000.0, slack);
    }
    assert!(lab.folded("--view data --collapse-recursion").weight("make_first;<heap block>;_start;") > 0);
    assert_eq!(data.weight(""), lab.folded("--metric page-faults").weight(""));
    lab.folded("--metric page-faults").assert_never("<data>");

    let rows: serde_json::Value = serde_json::from_str(&lab.run("analyze --view data --json")).unwrap();
    let size = |name: &str| {
        rows["rows"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap()["size.inclusive"]
            .as_u64()
    };
    assert_eq!(
        [size("table"), size("<heap block>"), size("<data>")],
        [Some(4_096_000), Some(4_096_000), Some(0)]
    );
    assert!(lab.fails(1, "analyze --view data --metric cpu-time").contains("--metric page-faults"));
}

#[test]
fn without_the_heap_event_only_blocks_have_no_names() {
    let Some(lab) = record("") else { return };
    let data = lab.folded("--view data");
    let slack = 60.0 + data.weight("<lost samples>") as f64;
    for (variable, expected) in [("table", 1000.0), ("<heap>", 1000.0), ("<anonymous memory>", 2000.0)] {
        assert_near(data.weight(&format!("^;<data>;{variable};")) as f64, expected, slack);
    }
    lab.run("rec -- true");
    assert!(lab.fails(1, "analyze --view data").contains("-e page-faults"));
}
