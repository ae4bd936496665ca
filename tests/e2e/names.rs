//! A function has the name that its programmer gave it, and one node.

use std::collections::BTreeSet;

use regex::Regex;

#[test]
fn stripped_code_is_one_node_for_each_function_and_never_the_nearest_export() {
    needs!("strip", "nm");
    let lab = lab!();
    lab.compile("cc", "plugin.c", "-shared -fPIC -fno-toplevel-reorder -o plugin.so");
    lab.compile("cc", "reload.c", "-ldl");
    let start = lab.run("nm plugin.so | sed -n 's/^0*\\(.*\\) t inside$/\\1/p'; strip plugin.so");
    let profile = lab.profile("./app ./plugin.so");
    profile.assert_ms(&format!(r";main;load_and_run;enter;plugin.so\+0x{};", start.trim()), 80.0);
    profile.assert_never(";nothing;");
    let callee = Regex::new(r";enter;(plugin[^;]*);").unwrap();
    let callees: BTreeSet<_> =
        profile.0.iter().filter_map(|(path, _)| Some(callee.captures(path)?[1].to_owned())).collect();
    assert_eq!(callees.len(), 1, "{callees:?}");
}

fn aliases_and_clones_count_as_their_function(flags: &str) {
    needs!("gcc", "nm");
    let lab = lab!();
    lab.compile("gcc", "aliases.c", &format!("-freorder-blocks-and-partition {flags}"));
    let symbols = lab.run("nm app");
    let clones = ["by_field.isra", "with_cold_branch.cold", "with_early_exit.part"];
    skip_unless!(clones.iter().all(|clone| symbols.contains(clone)), "this GCC makes other clones");
    let profile = lab.profile("./app");
    for function in ["fetch", "by_field", "with_cold_branch", "with_early_exit"] {
        profile.assert_path(function, &format!("^;_start;.*;main;{function};"));
        profile.assert_never(&format!(";{function};{function};"));
    }
    profile.assert_never(r"_fetch|\.(isra|cold|part)");
}

cases! { aliases_and_clones_count_as_their_function:
    aliases_and_clones_by_symbols("");
    aliases_and_clones_by_debug_information("-g");
}

fn static_functions_of_one_name_stay_apart(flags: &str) {
    let lab = lab!();
    lab.add("twin.c");
    lab.run("cp twin.c other.c; sed -i '1i #define OTHER' other.c");
    lab.compile("cc", "twin.c", &format!("other.c {flags}"));
    lab.run("rec -- ./app");
    let tree = lab.run("analyze --text");
    assert_eq!(tree.lines().filter(|line| line.contains("helper [")).count(), 2, "{tree}");
}

cases! { static_functions_of_one_name_stay_apart:
    statics_by_symbols("");
    statics_by_debug_information("-g");
    statics_by_split_debug_information("-g -gsplit-dwarf");
    statics_after_link_time_optimisation("-g -flto");
}

fn overloads_stay_apart(flags: &str) {
    needs!("c++");
    let lab = lab!();
    lab.compile("c++", "overloads.cpp", flags);
    let profile = lab.profile("./app");
    for name in ["area(int)", "area(double)", "Box<char>::fill() const", "Box<long>::fill() const"] {
        let name = format!("shapes::{}", regex::escape(name));
        profile.assert_path(&name, &format!(";main;{name};"));
    }
}

cases! { overloads_stay_apart:
    overloads_by_symbols("");
    overloads_by_debug_information("-g");
}

fn rust_names_read_as_paths(flags: &str, heat: &str) {
    needs!("rustc");
    let lab = lab!();
    lab.add("mangled.rs");
    // Naming the older scheme is unstable, and it is not the default of every release.
    lab.run(&format!("RUSTC_BOOTSTRAP=1 rustc -O -Zunstable-options {flags} mangled.rs -o app"));
    let bake = r"<\[u8. 2\] as mangled::oven::Bake>::bake";
    lab.profile("./app")
        .assert_path(bake, &format!("^;_start;.*;mangled::main;mangled::oven::{heat};{bake};"));
}

cases! { rust_names_read_as_paths:
    rust_legacy("-g -Csymbol-mangling-version=legacy", "heat");
    rust_v0("-Csymbol-mangling-version=v0", r"heat::<\[u8. 2\]>");
}

fn a_fortran_procedure_has_its_modules_name(flags: &str) {
    needs!("gfortran");
    let lab = lab!();
    lab.compile("gfortran", "heat.f90", flags);
    lab.profile("./app").assert_path("heat::relax", "^;_start;.*;main;[^;]+;heat::relax;");
}

cases! { a_fortran_procedure_has_its_modules_name:
    fortran_by_symbols("-fno-inline");
    fortran_inlined("-g -fwhole-program");
}

#[test]
fn kernel_names_come_from_the_trace() {
    let lab = lab!();
    skip_unless!(crate::support::is_root(), "only root is sure to be allowed to sample the kernel");
    skip_unless!(lab.can("unshare -m mount --bind /dev/null /proc/kallsyms"), "no mount namespaces");
    lab.build("unseen.c");
    lab.run("rec -- ./app kernel; rm -r cache");
    let folded = lab.run("unshare -m sh -ec 'mount --bind /dev/null /proc/kallsyms; analyze --folded'");
    crate::support::Folded::parse(&folded).assert_path("(ksys_read|vfs_read)", "^;[^<]");
}
