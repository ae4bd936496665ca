//! Debug information is found wherever and however it is kept, and used only if it is the binary's own.

use crate::support::Lab;

const SPLIT: &str = "objcopy --only-keep-debug app symbols.dbg; strip app";
const LINK: &str = "objcopy --add-gnu-debuglink=symbols.dbg app";
const NO_ID: &str = "-Wl,--build-id=none";
/// Defines `by_id DIR`, which moves `symbols.dbg` into the `.build-id` tree there.
const BY_ID: &str = r#"by_id() {
    id=$(readelf -n app | sed -n 's/.*Build ID: //p'); rest=${id#??}
    mkdir -p $1/.build-id/${id%$rest}; mv symbols.dbg $1/.build-id/${id%$rest}/$rest.debug
}"#;

fn can_build(lab: &Lab, compiler: &str, flags: &str) -> bool {
    lab.can(&format!("echo 'int main() {{}}' > probe.c; {compiler} probe.c {flags} -o probe"))
}

fn inlined_frames_are_read(compiler: &str, flags: &str) {
    let lab = lab!();
    skip_unless!(can_build(&lab, compiler, flags), "`{compiler} {flags}` does not work here");
    lab.compile(compiler, "chain.c", flags);
    lab.profile("./app").assert_chain();
}

cases! { inlined_frames_are_read:
    dwarf_4("cc", "-gdwarf-4");
    dwarf_5("cc", "-gdwarf-5");
    dwarf_5_of_clang("clang", "-gdwarf-5");
    zlib_sections("cc", "-g -Wl,--compress-debug-sections=zlib");
    old_zlib_sections("cc", "-g -Wl,--compress-debug-sections=zlib-gnu");
    zstd_sections("cc", "-g -Wl,--compress-debug-sections=zstd");
    link_time_optimisation("gcc", "-g -flto");
    link_time_optimisation_of_clang("clang", "-g -flto=thin -fuse-ld=lld");
    split_dwarf_4("cc", "-gdwarf-4 -gsplit-dwarf");
    split_dwarf_5("cc", "-gdwarf-5 -gsplit-dwarf");
    split_dwarf_of_clang("clang", "-g -gsplit-dwarf");
}

fn a_package_stands_for_its_units(compiler: &str, version: u32, packer: &str) {
    needs!(compiler, packer);
    let lab = lab!();
    lab.compile(compiler, "chain.c", &format!("-gdwarf-{version} -gsplit-dwarf"));
    lab.run(&format!("{packer} *.dwo -o app.dwp; rm *.dwo"));
    lab.profile("./app").assert_chain();
}

cases! { a_package_stands_for_its_units:
    a_package_of_dwarf_4("gcc", 4, "dwp");
    a_package_of_dwarf_5("clang", 5, "llvm-dwp");
}

#[test]
fn a_split_unit_of_another_build_is_reported_and_not_used() {
    let lab = lab!();
    lab.compile("cc", "chain.c", "-g -gsplit-dwarf");
    lab.run("rec -- ./app");
    lab.compile("cc", "chain.c", "-g -gsplit-dwarf -Dinlined=impostor");
    let profile = lab.folded("");
    profile.assert_path("leaf", ";main;middle;leaf;");
    profile.assert_never("impostor");
    assert!(lab.warnings("").contains(".dwo is missing or of another build"));
}

fn a_separate_file_is_found(flags: &str, place: &str, options: &str) {
    needs!("objcopy", "strip", "readelf");
    let lab = lab!();
    lab.compile("cc", "chain.c", &format!("-g -Wl,--build-id {flags}"));
    lab.run(&format!("{BY_ID}; {SPLIT}; {place}; rec -- ./app"));
    lab.folded(options).assert_chain();
    if !options.is_empty() {
        lab.folded("").assert_never(";leaf;");
    }
}

cases! { a_separate_file_is_found:
    by_build_id_in_a_folder("", "by_id debug", "--symbols debug");
    by_build_id_in_a_sysroot("", "by_id root/usr/lib/debug", "--sysroot root");
    with_the_only_unwind_tables("-fno-asynchronous-unwind-tables", "by_id debug", "--symbols debug");
    by_link("", LINK, "");
    by_link_with_no_build_id(NO_ID, LINK, "");
    by_link_in_a_hidden_folder("", &format!("{LINK}; mkdir .debug; mv symbols.dbg .debug"), "");
    by_link_in_a_folder(NO_ID, &format!("{LINK}; mkdir debug; mv symbols.dbg debug"), "--symbols debug");
}

fn a_stale_link_is_reported_and_not_used(flags: &str) {
    needs!("objcopy", "strip");
    let lab = lab!();
    lab.compile("cc", "chain.c", &format!("-g {flags}"));
    lab.compile("cc", "chain.c", &format!("-g {flags} -Dleaf=impostor -o other"));
    lab.run(&format!("{SPLIT}; {LINK}; objcopy --only-keep-debug other symbols.dbg"));
    lab.profile("./app").assert_never("impostor|;middle;");
    assert!(lab.warnings("").contains("symbols.dbg is of another build"));
}

cases! { a_stale_link_is_reported_and_not_used:
    a_stale_link("-Wl,--build-id");
    a_stale_link_with_no_build_id(NO_ID);
}

#[test]
fn an_unstripped_copy_names_a_stripped_binary() {
    needs!("strip");
    let lab = lab!();
    lab.compile("cc", "chain.c", "-g -Wl,--build-id");
    lab.run("mkdir build; cp app build; strip app; rec -- ./app");
    lab.folded("--symbols build").assert_chain();
}

fn what_dwz_moved_is_found(flags: &str) {
    needs!("dwz", "objcopy", "strip");
    let lab = lab!();
    lab.compile("cc", "chain.c", "-g -Wl,--build-id");
    lab.compile("cc", "chain.c", "-g -DTHREAD -o other");
    skip_unless!(lab.can(&format!("dwz {flags} -m shared.dwz app other")), "dwz cannot do that here");
    lab.run(&format!("{SPLIT}; {LINK}"));
    lab.profile("./app").assert_chain();
    lab.run("rm shared.dwz");
    lab.folded("").assert_path("leaf", ";main;middle;leaf;");
    assert!(lab.warnings("").contains("shared.dwz is missing"));
}

cases! { what_dwz_moved_is_found:
    dwz("");
    dwz_in_the_standard_form("--dwarf-5");
}

#[test]
fn mini_debug_info_names_a_stripped_binary() {
    needs!("objcopy", "strip", "xz");
    let lab = lab!();
    lab.compile("cc", "chain.c", "");
    lab.run(&format!("{SPLIT}; xz symbols.dbg; objcopy --add-section .gnu_debugdata=symbols.dbg.xz app"));
    lab.profile("./app").assert_path("leaf", "^;_start;.*;main;middle;leaf;");
}
