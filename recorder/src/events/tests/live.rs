//! What this machine's kernel, and its `perf`, make of the encodings.

use std::process::Command;

use super::super::testing::skip;
use super::super::{Catalog, Encoding, generic, kind};
use crate::machine::Machine;
use crate::source::Domain;

/// The type and configs of each event that `perf` tries to open.
fn opened_by_perf(names: &[String]) -> Vec<(u32, [u64; 4])> {
    let events = names.iter().flat_map(|name| ["-e", name]);
    let output = Command::new("perf").args(["stat", "-vv"]).args(events).arg("true").output();
    let said = String::from_utf8_lossy(&output.map(|output| output.stderr).unwrap_or_default()).into_owned();
    let read = |attributes: &str| {
        // It leaves out zeroes, and later versions put a name after the number.
        let field = |key: &str| {
            let mut lines = attributes.lines().take_while(|line| !line.starts_with('-'));
            let text =
                lines.find_map(|line| line.split_once(key)?.1.split_whitespace().next()).unwrap_or("0");
            text.strip_prefix("0x").map_or(text.parse(), |hex| u64::from_str_radix(hex, 16)).unwrap()
        };
        (field(" type ") as u32, [" config ", " config1 }", " config2 }", " config3 "].map(field))
    };
    said.split("perf_event_attr:").skip(1).map(read).collect()
}

#[test]
fn encodings_are_those_that_perf_opens() {
    let catalog = Catalog::new();
    if catalog.pmus().iter().any(|pmu| pmu.core) {
        // There perf prefers the PMU's own encoding of some generic names, and probes before it opens.
        return skip("perf shows the generic encodings only on a machine with no PMU");
    }
    let mut names: Vec<_> = generic::all().flat_map(|generic| generic.names).collect();
    names.extend(
        ["r1a8", "l1d-write-miss", "LLC-misses", "d-tlb-speculative-read-refs", "node"].map(String::from),
    );
    let (machine, tsc) = (Machine::probe().unwrap(), catalog.resolve("msr/tsc/").ok().flatten());
    if tsc.is_some_and(|tsc| tsc.check(&machine, Domain::Allowed).is_ok()) {
        names.extend(["msr/tsc/", "msr/event=10,config1=0x12,config2=3/"].map(String::from));
    }
    let mut theirs = opened_by_perf(&names);
    if theirs.is_empty() || crate::perf::check_access(&machine, Domain::User).is_err() {
        return skip("perf is not installed, is too old to know every name, or may not open events");
    }
    let encode = |name: &String| {
        let builder = catalog.resolve(name).unwrap().unwrap().encodings[0].builder();
        let ours = builder.attrs();
        (ours.type_, [ours.config, ours.config1, ours.config2, ours.config3])
    };
    let mut ours: Vec<_> = names.iter().map(encode).collect();
    // perf tries an event again, with fewer options, when the kernel refuses it.
    theirs.dedup();
    ours.dedup();
    assert_eq!(ours, theirs);
}

#[test]
fn a_pmu_that_opens_and_counts_nothing_is_refused() {
    let (machine, mut event) =
        (Machine::probe().unwrap(), Catalog::new().resolve("faults").unwrap().unwrap());
    let (clock, dummy) = (Encoding::new(kind::SOFTWARE, 1), Encoding::new(kind::SOFTWARE, 9));
    if event.check(&machine, Domain::User).is_err() {
        return skip("this user may not open perf events");
    }
    event.witness = Some(clock);
    assert!(event.check(&machine, Domain::User).is_ok());
    event.witness = Some(dummy);
    assert!(format!("{:#}", event.check(&machine, Domain::User).unwrap_err()).contains("count nothing"));
}

#[test]
fn a_pmu_that_cannot_exclude_the_kernel_is_refused_a_domain() {
    let machine = Machine::probe().unwrap();
    let event = Catalog::new().resolve("msr/tsc/").ok().flatten();
    let Some(event) = event.filter(|event| event.check(&machine, Domain::Allowed).is_ok()) else {
        return skip("msr/tsc/ is not available");
    };
    assert!(format!("{:#}", event.check(&machine, Domain::User).unwrap_err()).contains("leave out :u"));
}

/// libpfm4 chooses its CPU once, from the environment, so the test runs itself again for each.
#[test]
#[cfg(target_arch = "x86_64")]
fn vendors_names_are_encoded_by_libpfm4() {
    use super::super::vendor;
    use super::{Tree, assert_encodings, assert_refused, event};

    match std::env::var("LIBPFM_FORCE_PMU").as_deref() {
        _ if !vendor::is_installed() => skip("libpfm4 is not installed"),
        Ok("skl") => {
            let tree = Tree::intel();
            let expected =
                [("MEM_LOAD_RETIRED:L3_MISS", "4:20d1"), ("skl::uops_issued.any:c=1:i=1", "4:180010e")];
            assert_encodings(&tree, &expected);
            assert!(event(&tree, "MEM_LOAD_RETIRED:L3_MISS").has_address());
            assert!(!event(&tree, "UOPS_ISSUED:ANY").has_address());
            assert_refused(
                &tree,
                &[("MEM_LOAD_RETIRED:L9", "libpfm4 says"), ("UOPS_ISSUED:u:ANY", "at the end")],
            );
            assert!(tree.catalog().names().contains(&"MEM_LOAD_RETIRED:L3_MISS".to_owned()));
        }
        Ok(_) => assert_encodings(&Tree::amd(), &[("RETIRED_FUSED_BRANCH_INSTRUCTIONS", "4:1000000d0")]),
        Err(_) => {
            for cpu in ["skl", "amd64_fam17h_zen1"] {
                let mut again = Command::new(std::env::current_exe().unwrap());
                let output =
                    again.arg("vendors_names_are_encoded").env("LIBPFM_FORCE_PMU", cpu).output().unwrap();
                let said = String::from_utf8_lossy(&output.stdout);
                assert!(said.contains("1 passed"), "{cpu}: {said}");
            }
        }
    }
}
