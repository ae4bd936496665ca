//! GPU work, through stand-ins for NVIDIA's driver and CUPTI.

use crate::support::{Lab, assert_near, eventually, spawn, text};

const ENVIRONMENT: &str = "export LD_LIBRARY_PATH=$PWD/driver CUDA_HOME=$PWD/toolkit HOME=$PWD";
const BUILD: &str = "cc -O2 -g -fno-optimize-sibling-calls -pthread";

fn add_cupti(lab: &Lab, folder: &str, major: u32, version: u32) {
    let name = format!("libcupti.so.{major}");
    lab.run(&format!("mkdir -p {folder}; {BUILD} -shared -fPIC cuda/cupti.c -DVERSION={version} -Wl,-soname,{name} -o {folder}/{name}"));
}

/// With a driver and `app`, and no CUPTI.
fn driver_lab() -> Lab {
    let lab = Lab::new();
    lab.run("mkdir cuda driver");
    ["cuda.h", "driver.c", "cupti.c", "app.c"].into_iter().for_each(|name| lab.add(&format!("cuda/{name}")));
    lab.run(&format!(
        "{BUILD} -shared -fPIC cuda/driver.c -ldl -Wl,-soname,libcuda.so.1 -o driver/libcuda.so.1
         {BUILD} cuda/app.c driver/libcuda.so.1 -ldl -o app"
    ));
    lab
}

/// With CUPTI too, and whatever else this machine has is passed over.
fn record(options: &str, scenario: &str) -> Lab {
    let lab = driver_lab();
    add_cupti(&lab, "cupti", 13, 130_001);
    lab.run(&format!("{ENVIRONMENT}; CALLGROVE_CUPTI=cupti rec -e gpu {options} -- env -i LD_LIBRARY_PATH=driver ./app {scenario}"));
    lab
}

cases! { work_is_under_its_issuer_and_idleness_under_its_cause:
    with_the_usual_sampler("");
    with_the_agents_timers("--sampler agent");
}

fn work_is_under_its_issuer_and_idleness_under_its_cause(options: &str) {
    needs!("cc");
    let lab = record(options, "steps");
    let time = lab.folded("");
    let paths: Vec<_> = time
        .0
        .iter()
        .map(|(path, weight)| (path.split_once(";main;").unwrap().1, weight / 1_000_000))
        .collect();
    let expected = [
        ("replay;cuGraphLaunch;left<float>(float*);", 8),
        ("replay;cuGraphLaunch;right;", 12),
        ("solve;cuLaunchKernel;long_kernel();", 100),
        ("upload;cuMemcpyHtoD_v2;<copy host to device>;", 10),
        ("upload;cuMemsetD8Async;<memset>;", 1),
    ];
    assert_eq!(paths, expected);
    assert_eq!(lab.folded("--metric gpu-copy-bytes").weight(""), 64 << 20);

    // A busy machine makes both last longer, and the device is idle for all of that.
    let (idle, wall) = (lab.folded("--metric gpu-idle"), lab.folded("--metric wall-time"));
    for function in [";main;load_batch;", ";main;prepare;"] {
        assert_near(idle.ms(function), wall.ms(function), 10.0 + wall.ms(function) / 10.0);
    }
    assert!(idle.ms(";load_batch;|;prepare;") > 200.0, "{idle:#?}");
    idle.assert_never(";helper;");
    wall.assert_never("sem_timedwait|new_sem_wait");

    let lanes = lab.run("analyze --view timeline --text");
    assert!(
        ["GPU 0 stream 7", "GPU 0 stream 13", "GPU 0 stream 14", "<gpu idle> for "]
            .iter()
            .all(|text| lanes.contains(text)),
        "{lanes}"
    );
    assert_eq!(lab.folded("--view timeline --thread 'stream 13'").weight(""), 108_000_000);
    assert_eq!(
        lab.run("analyze --pack | analyze --csv --view timeline -"),
        lab.run("analyze --csv --view timeline")
    );
}

#[test]
fn each_device_blames_only_the_threads_that_issue_its_work() {
    needs!("cc");
    let lab = record("", "devices");
    assert_eq!(
        lab.folded("--by thread").weight("^;GPU 1 stream 2;.*;second_device;cuLaunchKernel;other;"),
        30_000_000
    );
    let (idle, wall) = (lab.folded("--metric gpu-idle"), lab.folded("--metric wall-time"));
    for place in [";second_device;load_batch;", ";main;.*pthread_.*join"] {
        assert_near(idle.ms(place), wall.ms(place), 10.0 + wall.ms(place) / 10.0);
    }
    assert!(idle.ms(";second_device;load_batch;") > 150.0 && idle.ms("^;<gpu idle>;$") >= 100.0, "{idle:#?}");
}

#[test]
fn dropped_and_unfinished_work_is_counted() {
    needs!("cc");
    let lab = record("", "losses");
    assert_eq!(lab.folded("").weight(""), 111_000_000);
    assert!(lab.summary()["lost"].as_u64() >= Some(2) && lab.warnings("").contains("2 records of GPU work"));
}

#[test]
fn work_that_cupti_keeps_silent_about_is_not_idleness() {
    needs!("cc");
    let lab = record("", "taken");
    lab.folded("--metric gpu-idle").assert_never(";load_batch;");
    assert!(lab.warnings("").contains("torch.profiler"));
}

#[test]
fn work_before_an_exec_is_kept() {
    needs!("cc");
    assert_eq!(record("", "exec").folded("").weight(";solve;"), 200_000_000);
}

#[test]
fn work_is_stored_as_the_run_goes_and_outlives_a_crash() {
    needs!("cc");
    let lab = driver_lab();
    add_cupti(&lab, "toolkit/extras/CUPTI/lib64", 13, 130_501);
    let mut rec = spawn(&mut lab.shell(&format!("{ENVIRONMENT}; rec -e gpu -- ./app crash 2>/dev/null")));
    let stored = || text(&lab.try_run("analyze --folded").stdout).contains("long_kernel() 100000000");
    eventually("the work", || stored().then_some(()));
    lab.run("touch go");
    assert_eq!(rec.wait().unwrap().code(), Some(137));
    assert!(stored() && lab.warnings("").contains("ended before its last GPU work"));
}

#[test]
fn the_cupti_beside_the_programs_runtime_is_preferred() {
    needs!("cc");
    let lab = driver_lab();
    let packages = "env/lib/python3.12/site-packages/nvidia";
    add_cupti(&lab, "toolkit/lib64", 13, 130_001);
    // Only one that is not known shows which was taken.
    add_cupti(&lab, &format!("{packages}/cuda_cupti/lib"), 12, 99);
    let runtime = format!("{packages}/cuda_runtime/lib/libcudart.so.12");
    lab.run(&format!("mkdir -p $(dirname {runtime}); echo 'void cudaMalloc() {{}}' | cc -shared -xc - -Wl,-soname,libcudart.so.12 -o {runtime}"));
    let said =
        lab.run(&format!("{ENVIRONMENT}; rec -e gpu -- env LD_PRELOAD=$PWD/{runtime} ./app none 2>&1"));
    assert!(said.contains("API version 99") && lab.warnings("").contains("GPU work is missing"), "{said}");
    add_cupti(&lab, &format!("{packages}/cuda_cupti/lib"), 12, 26);
    lab.run(&format!(
        "{ENVIRONMENT}; rm -r toolkit; DRIVER_VERSION=12080 VIRTUAL_ENV=$PWD/env rec -e gpu -- ./app none"
    ));
    assert_eq!(lab.folded("").weight(""), 111_000_000);
}

#[test]
fn what_cannot_work_is_refused_before_the_program_starts() {
    needs!("cc");
    let lab = driver_lab();
    add_cupti(&lab, "future", 13, 140_000);
    add_cupti(&lab, "cupti", 13, 130_001);
    for (setting, cause) in [
        ("CALLGROVE_CUPTI=future", "API version 140000"),
        ("CALLGROVE_CUPTI=driver", "no CUPTI"),
        ("CALLGROVE_CUPTI=cupti DRIVER_VERSION=12040", "no CUPTI that the driver can serve"),
        ("DRIVER_VERSION=11080", "for CUDA 11"),
    ] {
        assert!(
            lab.fails(125, &format!("{ENVIRONMENT}; {setting} rec -e gpu -- touch ran")).contains(cause),
            "{cause}"
        );
        assert!(
            lab.run(&format!("{ENVIRONMENT}; {setting} rec --list gpu --json")).contains(cause),
            "{cause}"
        );
    }
    assert!(!lab.path("ran").exists());
    let said = lab
        .run(&format!("{ENVIRONMENT}; CUPTI_IN_USE=1 CALLGROVE_CUPTI=cupti rec -e gpu -- ./app none 2>&1"));
    assert!(said.contains("another tool is using CUPTI"), "{said}");
}
