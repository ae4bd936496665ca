//! A trace keeps its names whatever becomes of its binaries, and never takes another file's.

use crate::support::{Lab, eventually};

const WITH_ID: &str = "-Wl,--build-id";
const NO_ID: &str = "-Wl,--build-id=none";

/// Builds `app`, and `other`, which differs only in its names.
fn build_both(lab: &Lab, id: &str) {
    lab.compile("cc", "chain.c", &format!("-g {id}"));
    lab.compile("cc", "chain.c", &format!("-g {id} -Dleaf=fake -o other"));
}

/// A process that outlasts this has been seen by even the busiest recorder.
fn is_stored(lab: &Lab) -> Option<()> {
    lab.can("grep -rq as_told cache").then_some(())
}

fn outlives(id: &str, change: &str) {
    let lab = lab!();
    build_both(&lab, id);
    lab.run(&format!("rec -- ./app; {change}"));
    lab.folded("").assert_chain();
}

cases! { outlives:
    a_rebuild(WITH_ID, "mv other app");
    a_rebuild_with_no_build_id(NO_ID, "mv other app");
    overwriting(WITH_ID, "cat other > app");
    overwriting_with_no_build_id(NO_ID, "touch -r app other; cp -p other app");
    deletion(WITH_ID, "rm app");
    deletion_with_no_build_id(NO_ID, "rm app");
}

fn outlives_during_the_run(id: &str, change: &str) {
    let lab = lab!();
    lab.build_with("cc", "obey.c", &format!("{id} -o app"));
    lab.build_with("cc", "obey.c", &format!("{id} -Das_told=as_fake -o other"));
    let mut running = lab.start("exec rec -- ./app");
    running.spend(50);
    eventually("the binary in the store", || is_stored(&lab));
    lab.run(change);
    running.spend(100);
    running.finish();
    let profile = lab.folded("");
    profile.assert_ms("^;_start;.*;main;as_told;", 150.0);
    profile.assert_never("as_fake");
}

cases! { outlives_during_the_run:
    deletion_during_the_run(WITH_ID, "rm app");
    a_rebuild_during_the_run(WITH_ID, "mv other app");
    a_rebuild_during_the_run_with_no_build_id(NO_ID, "mv other app");
}

fn is_read_through_its_process(id: &str) {
    let lab = lab!();
    lab.build_with("cc", "obey.c", &format!("{id} -o app"));
    let mut running = lab.start("exec 3< app; rm app; exec rec -- /proc/self/fd/3");
    running.spend(100);
    eventually("the binary in the store", || is_stored(&lab));
    running.finish();
    lab.folded("").assert_path("as_told", "^;_start;.*;main;as_told;");
}

cases! { is_read_through_its_process:
    a_binary_deleted_before_it_ran(WITH_ID);
    a_binary_deleted_before_it_ran_with_no_build_id(NO_ID);
}

fn is_not_the_hosts_file_of_that_path(id: &str) {
    let lab = lab!();
    skip_unless!(lab.can("unshare -rm mount -t tmpfs none bin"), "this user may not make mount namespaces");
    lab.build_with("cc", "obey.c", &format!("{id} -o app"));
    lab.run("mkdir box");
    lab.build_with("cc", "obey.c", &format!("{id} -Das_told=as_fake -o box/app"));
    let mut running = lab
        .start("exec rec -- unshare -rm sh -ec 'mount -t tmpfs none box; cp app box; rm app; exec box/app'");
    running.spend(100);
    eventually("the binary in the store", || is_stored(&lab));
    running.finish();
    lab.folded("").assert_path("as_told", "^;_start;.*;main;as_told;");
}

cases! { is_not_the_hosts_file_of_that_path:
    another_mount_namespace(WITH_ID);
    another_mount_namespace_with_no_build_id(NO_ID);
}

fn libraries_at_one_address_keep_their_own_names(id: &str) {
    let lab = lab!();
    for name in ["one", "two"] {
        lab.compile("cc", "plugin.c", &format!("-g {id} -shared -fPIC -Dinside=in_{name} -o {name}.so"));
    }
    lab.compile("cc", "reload.c", "-ldl");
    let addresses = lab.run("rec -- ./app ./one.so ./two.so");
    skip_unless!(addresses.lines().next() == addresses.lines().nth(1), "the loader chose another address");
    let profile = lab.folded("");
    profile.assert_ms(";load_and_run;enter;in_one;", 80.0);
    profile.assert_ms(";load_and_run;enter;in_two;", 80.0);
}

cases! { libraries_at_one_address_keep_their_own_names:
    a_reused_address(WITH_ID);
    a_reused_address_with_no_build_id(NO_ID);
}

fn a_library_that_is_overwritten_and_reloaded_has_each_versions_names(id: &str) {
    let lab = lab!();
    for name in ["one", "two"] {
        lab.compile("cc", "plugin.c", &format!("-g {id} -shared -fPIC -Dinside=in_{name} -o {name}.so"));
    }
    lab.compile("cc", "reload.c", "-ldl");
    let replace = "timeout 60 sh -c \"until grep -rq in_on[e] cache/*/*/*/[0-9]*; do sleep 0.05; done\"; cat two.so > one.so";
    let profile = lab.profile(&format!("./app ./one.so '{replace}' ./one.so"));
    profile.assert_ms(";load_and_run;enter;in_one;", 80.0);
    profile.assert_ms(";load_and_run;enter;in_two;", 80.0);
}

cases! { a_library_that_is_overwritten_and_reloaded_has_each_versions_names:
    a_reloaded_library(WITH_ID);
    a_reloaded_library_with_no_build_id(NO_ID);
}

fn with_no_store_a_rebuilt_binary_is_missing(id: &str) {
    let lab = lab!();
    build_both(&lab, id);
    lab.run("rec --store-size 0 -- ./app");
    lab.folded("").assert_chain();
    lab.run("mkdir saved; cp app saved; touch -r app other; cp -p other app");
    lab.folded("").assert_never(";fake;|;middle;");
    let warnings = lab.warnings("");
    assert!(warnings.contains("/app ") && warnings.contains("is missing or was rebuilt"), "{warnings}");
    lab.folded("--symbols saved").assert_chain();
}

cases! { with_no_store_a_rebuilt_binary_is_missing:
    no_store(WITH_ID);
    no_store_and_no_build_id(NO_ID);
}

#[test]
fn binaries_that_share_a_build_id_keep_their_own_names() {
    let lab = lab!();
    for (name, function) in [("one", "first"), ("two", "other")] {
        lab.build_with(
            "cc",
            "obey.c",
            &format!("-g0 -Wl,--build-id=0x0123456789abcdef -Das_told={function} -o {name}"),
        );
    }
    lab.run("rec -- sh -c 'echo 100 | ./one; echo 200 | ./two; true'; mv two one");
    let profile = lab.folded("");
    profile.assert_ms(";main;first;", 100.0);
    profile.assert_ms(";main;other;", 200.0);
}
