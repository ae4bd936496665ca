//! Stacks are complete however a program was compiled and linked.

const NO_TABLES: &str = "-fno-asynchronous-unwind-tables -fno-unwind-tables";

fn both_threads_reach_their_roots(compiler: &str, flags: &str) {
    let lab = lab!();
    let can_build = lab.can(&format!("echo 'int main() {{}}' | {compiler} -xc - {flags} -o probe"));
    skip_unless!(can_build, "`{compiler} {flags}` does not work here");
    lab.compile(compiler, "chain.c", &format!("-DTHREAD {flags}"));
    let profile = lab.profile("./app");
    profile.assert_path("leaf", "^;_start;(.*;)?main;middle;leaf;|^;[^<].*;in_thread;middle;leaf;");
    assert!(profile.ms(";main;middle;") > 0.0 && profile.ms(";in_thread;middle;") > 0.0, "{profile:#?}");
}

cases! { both_threads_reach_their_roots:
    linked_by_bfd("cc", "-fuse-ld=bfd");
    linked_by_gold("cc", "-fuse-ld=gold");
    linked_by_lld("cc", "-fuse-ld=lld");
    linked_by_mold("cc", "-fuse-ld=mold");
    compiled_by_clang("clang", "-g");
    at_a_fixed_address("cc", "-no-pie");
    at_a_fixed_address_by_lld("cc", "-no-pie -fuse-ld=lld");
    linked_statically("cc", "-static");
    linked_statically_to_run_anywhere("cc", "-static-pie");
    with_no_search_table("cc", "-Wl,--no-eh-frame-hdr");
    with_only_debug_frame("cc", &format!("-g {NO_TABLES}"));
    with_only_a_compressed_debug_frame("cc", &format!("-g -gz {NO_TABLES}"));
    with_no_tables("cc", NO_TABLES);
    with_no_tables_but_frame_pointers("cc", &format!("{NO_TABLES} -fno-omit-frame-pointer"));
    with_musl("musl-gcc", "");
    with_static_musl("musl-gcc", "-static");
}

fn a_function_that_never_returns_has_its_caller(then: &str, path: &str) {
    needs!("strip");
    let lab = lab!();
    lab.compile("cc", "frames.c", &format!("{NO_TABLES} -Wl,--export-dynamic-symbol=work"));
    lab.run(then);
    lab.profile("./app ends_with_call").assert_path("work", path);
}

cases! { a_function_that_never_returns_has_its_caller:
    no_tables_and_no_return("true", "^;_start;.*;main;ends_with_call;never_returns;work;");
    no_tables_no_return_and_no_symbols("strip app", r"^;[^<].*;__libc_start_main;[^;]+;(app\+[^;]+;){3}work;");
}

fn a_stub_is_named_and_has_its_caller(flags: &str) {
    let lab = lab!();
    skip_unless!(lab.can(&format!("echo 'int main() {{}}' | cc -xc - {flags} -o probe")), "no `cc {flags}`");
    lab.compile("cc", "plugin.c", &format!("{flags} -shared -fPIC -o plugin.so"));
    lab.compile("cc", "stubs.c", &format!("{flags} ./plugin.so"));
    lab.run("rec -F 4000 -- ./app");
    let profile = lab.folded("");
    profile.assert_path("nothing@plt", "^;_start;.*;main;call_often;nothing@plt;");
    profile.assert_path("inside", "^;_start;.*;main;enter;inside;");
}

cases! { a_stub_is_named_and_has_its_caller:
    stubs_of_bfd("-fuse-ld=bfd");
    stubs_of_bfd_for_branch_tracking("-fuse-ld=bfd -fcf-protection -Wl,-z,ibtplt");
    stubs_of_gold("-fuse-ld=gold");
    stubs_of_lld("-fuse-ld=lld");
    stubs_of_mold("-fuse-ld=mold");
}

fn goroutines_reach_their_roots(flags: &str) {
    needs!("go");
    let lab = lab!();
    lab.add("goroutines.go");
    let cache = concat!(env!("CARGO_TARGET_TMPDIR"), "/go");
    lab.run(&format!("GOCACHE='{cache}' go build {flags} -o app goroutines.go"));
    let profile = lab.profile("./app");
    let paths = [
        "runtime.main;main.main;main.direct",
        "(main.main.[a-z0-9]+;)?main.worker;main.descend",
        "(main.main.[a-z0-9]+;)?main.worker(;main.descend){501}",
    ]
    .map(|path| format!("^;(runtime.goexit;)?{path};main.work;"));
    profile.assert_path("main.work", &paths.join("|"));
    assert!(paths.iter().all(|path| profile.ms(path) > 0.0), "{profile:#?}");
}

cases! { goroutines_reach_their_roots:
    go("");
    go_stripped("-ldflags='-s -w'");
    go_stripped_to_run_anywhere("-buildmode=pie -ldflags='-s -w'");
}

#[test]
fn a_32_bit_child_is_named_and_counted() {
    let lab = lab!();
    lab.add("narrow.c");
    let works = lab.can("cc -O2 -m32 -static -nostdlib -fno-pie narrow.c -o narrow; ./narrow");
    skip_unless!(works, "32-bit x86 programs cannot be built or run here");
    lab.profile("sh -c './narrow; true'").assert_ms(";narrow_work;", 100.0);
    assert!(lab.summary()["partial_by_cause"]["32_bit"].as_u64() > Some(0));
}
