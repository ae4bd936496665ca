//! Files for other tools and from them.

use serde_json::Value;

use crate::support::{Folded, Lab};

#[test]
fn a_profile_comes_back_the_same_from_each_format() {
    let lab = lab!();
    lab.build("bakery.c");
    lab.run("rec -- ./app && analyze --pprof -o app.pb.gz && analyze --folded >app.folded");
    for options in ["", "--no-inline", "--lines", "--metric samples"] {
        let folded = |input| lab.run(&format!("analyze --folded {options} {input}"));
        assert_eq!(folded("app.pb.gz"), folded("out.trace"), "{options}");
    }
    for input in ["cat app.folded", "gzip <app.folded", "zcat app.pb.gz", "cat out.trace"] {
        assert_eq!(lab.run(&format!("{input} | analyze --folded -")), lab.run("cat app.folded"), "{input}");
    }
    assert!(lab.fails(1, "head -c 200 app.pb.gz | analyze -").contains("cut off"));
    assert!(lab.fails(1, "analyze --time 1s.. app.folded").contains("no times"));
    assert!(lab.fails(1, "analyze --folded -o app.folded - <app.folded").contains("is the input"));
}

#[test]
fn pprof_itself_reads_the_same_costs() {
    let lab = lab!();
    needs!("go");
    lab.build("bakery.c");
    lab.run("rec -- ./app && analyze --pprof >app.pb.gz");
    let (top, ours) = (lab.run("go tool pprof -top -unit=ns app.pb.gz"), lab.folded(""));
    assert!(top.starts_with("File: app\n"), "{top}");
    for (name, function) in [("mix", "mix"), ("bake", "bake"), ("glaze (inline)", "glaze")] {
        let row = top.lines().find(|row| row.ends_with(&format!(" {name}"))).expect(&top);
        let inclusive = row.split_whitespace().nth(3).unwrap();
        assert_eq!(inclusive, format!("{}ns", ours.weight(&format!(";{function};"))), "{top}");
    }
}

/// A Firefox Profiler file as folded stacks, whose weights are `unit` each.
fn fold_firefox(lab: &Lab, options: &str, unit: u64) -> Folded {
    let file: Value = serde_json::from_str(&lab.run(&format!("analyze --firefox {options} | zcat"))).unwrap();
    let mut folded = String::new();
    for thread in file["threads"].as_array().unwrap() {
        let at = |table: &str, column: &str, row: u64| thread[table][column][row as usize].as_u64();
        let name = |stack| {
            let function = at("frameTable", "func", at("stackTable", "frame", stack)?)?;
            thread["stringArray"][at("funcTable", "name", function)? as usize].as_str()
        };
        for sample in 0..thread["samples"]["length"].as_u64().unwrap() {
            let stacks = std::iter::successors(at("samples", "stack", sample), |&stack| {
                at("stackTable", "prefix", stack)
            });
            let mut names: Vec<_> = stacks.map(|stack| name(stack).unwrap()).collect();
            names.reverse();
            folded += &format!("{} {}\n", names.join(";"), at("samples", "weight", sample).unwrap() * unit);
        }
    }
    Folded::parse(&folded)
}

#[test]
fn a_firefox_file_has_each_paths_cost() {
    let lab = lab!();
    lab.build("imbalance.c");
    lab.run("rec -e wall-time -e heap@1 -- ./app");
    for (options, unit) in [
        ("", 1_000_000),
        ("--metric idle", 1_000_000),
        ("--time 0.1s..", 1_000_000),
        ("--metric heap-bytes", 1),
    ] {
        let (theirs, ours) = (fold_firefox(&lab, options, unit), lab.folded(options));
        for pattern in [";", ";main;", ";prepare;"] {
            let (got, expected) = (theirs.weight(pattern), ours.weight(pattern));
            // Each thread's every path is rounded.
            assert!(got.abs_diff(expected) <= 20 * (unit - 1), "{options} {pattern}: {got} for {expected}");
        }
        assert!(ours.weight(";") > 0);
    }
}
