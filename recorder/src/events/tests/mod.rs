//! Encodings for the layouts of real machines; `live` has what needs this machine's kernel.

mod live;

use super::testing::Tree;
use super::*;

fn event(tree: &Tree, name: &str) -> KernelEvent {
    tree.catalog().resolve(name).unwrap().unwrap_or_else(|| panic!("no event {name}"))
}

/// Each encoding as `TYPE:CONFIG[:CONFIG1...][@FIRST-LAST]`, with the configs in hexadecimal.
fn encoded(tree: &Tree, name: &str) -> String {
    let spell = |Encoding { kind, configs: [first, second, third, _], cpus, .. }: &Encoding| {
        let more = format!(":{second:x}:{third:x}");
        let cpus = cpus.as_ref().map(|cpus| format!("@{}-{}", cpus[0], cpus[cpus.len() - 1]));
        format!("{kind}:{first:x}{}{}", more.trim_end_matches(":0"), cpus.unwrap_or_default())
    };
    event(tree, name).encodings.iter().map(spell).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_encodings(tree: &Tree, expected: &[(&str, &str)]) {
    for (name, encodings) in expected {
        assert_eq!(encoded(tree, name), *encodings, "{name}");
    }
}

#[track_caller]
fn assert_refused(tree: &Tree, expected: &[(&str, &str)]) {
    for (name, words) in expected {
        let message = format!("{:#}", tree.catalog().resolve(name).expect_err(name));
        assert!(message.contains(words) && message.contains(&format!("{name:?}")), "{message}");
    }
}

#[test]
fn intel_events_fill_their_fields() {
    let expected = [
        ("cpu-cycles", "0:0"),
        ("PAPI_BR_MSP", "0:5"),
        ("PAPI_L3_STM", "3:10102"),
        ("r1a8", "4:1a8"),
        ("cpu/r0x1a8/", "4:1a8"),
        ("cpu/event=0xa8,umask=1,cmask=16,inv,edge=0/", "4:108001a8"),
        ("cpu/event=183,umask=0x1,offcore_rsp=0x3fffc00001/", "4:1b7:3fffc00001"),
        ("cpu/config=0x3c,config1=5,config2=0XF/", "4:3c:5:f"),
        ("mem-loads", "4:1cd:3"),
        ("cpu/ldlat=28, mem-loads/", "4:1cd:1c"),
        ("msr/aperf/", "9:1"),
        ("msr/event=0xffffffffffffffff/", "9:ffffffffffffffff"),
        ("power/energy-pkg/", "11:2@0-28"),
    ];
    assert_encodings(&Tree::intel(), &expected);
}

#[test]
fn amd_event_numbers_are_split_over_ranges_of_bits() {
    let expected = [
        ("cpu/event=0x28f,umask=3/", "4:20000038f"),
        ("amd_df/event=0x3fff/", "12:1800000f000000ff@0-0"),
        ("ibs_op/cnt_ctl/", "11:80000"),
        ("ibs_op//", "11:0"),
    ];
    assert_encodings(&Tree::amd(), &expected);
}

#[test]
fn a_hybrid_cpu_has_an_encoding_for_each_kind_of_core() {
    let tree = Tree::hybrid();
    let expected = [
        ("instructions", "0:400000001@0-3 0:a00000001@4-11"),
        ("PAPI_L1_DCM", "3:400010000@0-3 3:a00010000@4-11"),
        ("r3c", "4:3c@0-3 10:3c@4-11"),
        ("mem-loads", "4:1cd:3@0-3 10:5d0:3@4-11"),
        ("cpu_atom/cycles/", "0:a00000000@4-11"),
        ("cpu_core/slots/", "4:400@0-3"),
        ("page-faults", "1:2"),
    ];
    assert_encodings(&tree, &expected);
    assert_refused(&tree, &[("slots", "write cpu_core/slots/"), ("cpu/event=1/", "cpu_core, cpu_atom")]);
    tree.pmu("cpu_atom", "cpus ", "", "");
    assert_encodings(&tree, &[("r3c", "4:3c")]);
}

#[test]
fn arm_cores_are_chosen_by_cpu() {
    let one = [("cycles", "0:0"), ("r11", "4:11"), ("armv8_cortex_a53/cpu_cycles,long/", "7:11:1")];
    assert_encodings(&Tree::arm(1), &one);
    assert_encodings(
        &Tree::arm(2),
        &[("instructions", "0:1@0-3 0:1@4-5"), ("l1d_cache_refill", "7:3@0-3 8:3@4-5")],
    );
}

#[test]
fn an_event_knows_its_class_its_unit_and_whether_it_has_addresses() {
    let tree = Tree::intel();
    let names =
        ["task-clock", "software/config=0/", "faults", "cs", "cycles", "mem-stores", "cpu/mem-loads/"];
    let (clock, software, hardware) = (Class::Clock, Class::Software, Class::Hardware);
    assert_eq!(
        names.map(|name| event(&tree, name).class),
        [clock, clock, software, software, hardware, hardware, hardware]
    );
    assert_eq!(
        names.map(|name| event(&tree, name).has_address()),
        [false, false, true, false, false, true, true]
    );
    let energy = event(&tree, "power/energy-pkg/");
    assert!(energy.machine_wide && !event(&tree, "msr/tsc/").machine_wide);
    assert_eq!(energy.scale, Some(Scale { factor: 0.5_f64.powi(32), unit: "Joules".into() }));
}

#[test]
fn what_is_malformed_or_cannot_be_expressed_is_refused_with_the_reason() {
    let tree = Tree::intel();
    tree.pmu("odd", "type 20", "core config:0-3;far config9:0;wide config:60-64", "each core=?");
    let expected = [
        ("cpu/event=0x100/", "at most 0xff"),
        ("cpu/event=x/", "takes a number"),
        ("cpu/umsk=1/", "did you mean umask?"),
        ("cpu/event=1", "PMU/TERM"),
        ("cpu/event=1/u", ":u"),
        ("cpu/mem-loads,mem-stores/", "names 2 events"),
        ("power/energy-pkg.unit/", "no term or event"),
        ("../..//", "PMU/TERM"),
        ("odd/each/", "core=VALUE"),
        ("odd/far/", "cannot set"),
        ("odd/wide/", "cannot set"),
        ("cycles:pp", "only modifiers"),
        ("PAPI_FP_OPS", "no generic event"),
        ("PAPI_TLB_DM", "dTLB-load-misses"),
        ("sched:sched_switch", "mount -t tracefs"),
    ];
    assert_refused(&tree, &expected);
    assert_encodings(&tree, &[("odd/each,core=2/", "20:2")]);
    assert_refused(&Tree::arm(1), &[("PAPI_L3_LDM", "not of level 3")]);
    assert_refused(&Tree::bare(), &[("cpu/event=0x3c/", "no hardware counters")]);
    for name in ["", "r", "r+1", "r10000000000000000", "PAPI_", "iTLB-stores", "branch", "a\0b", "cs,faults"]
    {
        assert!(tree.catalog().resolve(name).unwrap().is_none(), "{name}");
    }
}

#[test]
fn tracepoints_are_found_in_tracefs_or_debugfs() {
    for place in ["sys/kernel/tracing", "sys/kernel/debug/tracing"] {
        let tree = Tree::bare();
        let names = ["sched:sched_switch", "syscalls:sys_enter_read", "probe_app:work"];
        for (id, name) in (0x130..).zip(names) {
            tree.write(&format!("{place}/events/{}/id", name.replace(':', "/")), &id.to_string());
        }
        tree.write(&format!("{place}/available_events"), &names.join("\n"));
        tree.write(&format!("{place}/uprobe_events"), "p:probe_app/work /bin/app:0x0000000000001130");
        assert_encodings(&tree, &[("sched:sched_switch", "2:130")]);
        assert_eq!(names.map(|name| event(&tree, name).kernel_only), [true, false, false]);
        assert!(tree.catalog().resolve("sched:switch").unwrap().is_none());
        assert!(tree.catalog().names().contains(&names[1].to_owned()));
    }
}

#[test]
fn every_listed_name_is_known() {
    for tree in [Tree::intel(), Tree::hybrid(), Tree::arm(2)] {
        let catalog = tree.catalog();
        for name in catalog.names() {
            assert!(!matches!(catalog.resolve(&name), Ok(None)), "{name}");
        }
    }
}

#[test]
fn a_slip_gets_a_suggestion_and_nonsense_does_not() {
    let known = Tree::intel().catalog().names();
    let said = |name| unknown_event(name, &known).to_string();
    for (slip, meant) in [
        ("page-fault", "page-faults"),
        ("cylces", "cycles"),
        ("papi_tot_ins", "PAPI_TOT_INS"),
        ("aperf", "msr/aperf/"),
    ] {
        assert!(said(slip).contains(&format!("did you mean {meant}?")), "{}", said(slip));
    }
    assert_eq!(said("zqxw\x1b"), "there is no event \"zqxw\\u{1b}\". `rec --list` shows the events");
    assert!(said("cs,faults").contains("an -e of its own"));
}

proptest::proptest! {
    #[test]
    fn no_name_panics(name in "(cpu/|msr/|r|LLC-|PAPI_)?(event|umask|mem-loads|config1|[=,/:?é -]|0x|[0-9a-f]{1,18}){0,6}/?") {
        let _ = Tree::intel().catalog().resolve(&name);
    }
}
