//! From a linker's names to a programmer's.

use crate::text::printable;

/// What compilers append, after a dot, to name a copy or a piece of a function.
const CLONE_MARKS: [&[u8]; 10] = [
    b"cold",
    b"part",
    b"isra",
    b"constprop",
    b"llvm",
    b"lto_priv",
    b"localalias",
    b"specialized",
    b"__uniq",
    b"argprom",
];

/// The C library's other names for `strchr`, `strrchr` and `memcmp`, which would win by being shorter.
const OBSOLETE_ALIASES: [&[u8]; 3] = [b"index", b"rindex", b"bcmp"];

/// Drops a symbol's version and the suffixes of clones, and says whether it named a part split off its function.
pub fn without_clone_suffix(name: &[u8]) -> (&[u8], bool) {
    let mut name = name.split(|&byte| byte == b'@').next().filter(|name| !name.is_empty()).unwrap_or(name);
    let mut is_part = false;
    loop {
        let mut pieces = name.rsplit(|&byte| byte == b'.');
        let last = pieces.next().unwrap_or_default();
        let numbered = !last.is_empty() && last.iter().all(u8::is_ascii_hexdigit);
        let mark = if numbered { pieces.next().unwrap_or_default() } else { last };
        let suffix = 1 + mark.len() + if numbered { 1 + last.len() } else { 0 };
        if !CLONE_MARKS.contains(&mark) || suffix >= name.len() {
            return (name, is_part);
        }
        is_part |= mark == b"part";
        name = &name[..name.len() - suffix];
    }
}

fn is_mangled(name: &[u8]) -> bool {
    name.starts_with(b"_Z") || name.starts_with(b"_R")
}

/// Whether another function of the same program could have this name too.
pub fn may_be_static(name: &[u8]) -> bool {
    !is_mangled(name) || name.starts_with(b"_ZL") || name.starts_with(b"_ZN12_GLOBAL__N")
}

/// Among aliases, lower is what a programmer would sooner write: `malloc` before `__libc_malloc`.
pub fn obscurity(name: &[u8]) -> usize {
    if is_mangled(name) {
        0
    } else if OBSOLETE_ALIASES.contains(&name) {
        1
    } else {
        name.iter().take_while(|&&byte| byte == b'_').count() + usize::from(name.starts_with(b"__GI_"))
    }
}

/// A name as its source has it: demangled, and without Rust's hashes.
pub fn readable(name: &[u8]) -> String {
    let demangled =
        str::from_utf8(name).ok().and_then(|name| rust(name).or_else(|| cpp(name)).or_else(|| fortran(name)));
    printable(demangled.as_ref().map_or(name.strip_prefix(b"__GI_").unwrap_or(name), String::as_bytes))
}

/// A JIT compiler's name. V8 begins each with its kind and tier, and a function is one in all its tiers.
pub fn jit(name: &[u8]) -> String {
    let function =
        [&b"JS:"[..], b"LazyCompile:", b"Function:"].into_iter().find_map(|kind| name.strip_prefix(kind));
    match function.map(|function| {
        function.split_first().filter(|(tier, _)| b"~^+*".contains(tier)).map_or(function, |(_, rest)| rest)
    }) {
        Some(place @ [b' ', ..]) => format!("(anonymous){}", printable(place)),
        function => readable(function.unwrap_or(name)),
    }
}

fn rust(name: &str) -> Option<String> {
    // The older scheme is also valid C++, and told apart by the hash that ends it.
    let hashed = name
        .strip_suffix('E')
        .and_then(|rest| rest.get(rest.len().checked_sub(19)?..))
        .is_some_and(|end| end.starts_with("17h"));
    (hashed || name.starts_with("_R"))
        .then(|| Some(format!("{:#}", rustc_demangle::try_demangle(name).ok()?)))?
}

fn cpp(name: &str) -> Option<String> {
    let symbol = cpp_demangle::Symbol::new(name.starts_with("_Z").then_some(name)?).ok()?;
    let name = symbol.demangle_with_options(&cpp_demangle::DemangleOptions::new().no_return_type()).ok()?;
    // An empty parameter pack leaves its comma behind.
    Some(name.replace(", >", ">").replace(", )", ")"))
}

/// A module's procedure, as GNU's, Intel's and LLVM's compilers name it.
fn fortran(name: &str) -> Option<String> {
    let gnu = || name.strip_prefix("__")?.split_once("_MOD_");
    let intel = || name.strip_suffix('_')?.split_once("_mp_");
    let llvm = || name.strip_prefix("_QM")?.split_once('P');
    let (module, procedure) = gnu().or_else(intel).or_else(llvm)?;
    (!module.is_empty() && !procedure.is_empty()).then(|| format!("{module}::{procedure}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_the_source() {
        for (symbol, expected) in [
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("parse.part.0.isra.3.cold", "parse"),
            ("solve._omp_fn.0", "solve._omp_fn.0"),
            ("_ZN3geo4areaEdd.constprop.0", "geo::area(double, double)"),
            ("_ZN3app4main17h0123456789abcdefE.llvm.8812", "app::main"),
            ("_ZN4PassIiJEE3runEv", "Pass<int>::run()"),
            ("_RNvCs1234_3app4main", "app::main"),
            ("__heat_MOD_relax", "heat::relax"),
            ("heat_mp_relax_", "heat::relax"),
            ("_QMheatPrelax", "heat::relax"),
            ("_Zbroken", "_Zbroken"),
            ("cold", "cold"),
        ] {
            assert_eq!(readable(without_clone_suffix(symbol.as_bytes()).0), expected);
        }
    }

    #[test]
    fn a_javascript_function_has_one_name_in_every_tier() {
        let names = ["JS:~fib a.js:1:9", "JS:*fib a.js:1:9", "JS:^ a.js:2:1", "int Main.fib(int)"]
            .map(|name| jit(name.as_bytes()));
        assert_eq!(names, ["fib a.js:1:9", "fib a.js:1:9", "(anonymous) a.js:2:1", "int Main.fib(int)"]);
    }

    #[test]
    fn the_public_alias_is_the_least_obscure() {
        assert!(
            ["malloc", "__libc_malloc", "__GI___libc_malloc"]
                .map(|name| obscurity(name.as_bytes()))
                .is_sorted_by(|a, b| a < b)
        );
        assert!(obscurity(b"strchr") < obscurity(b"index"));
    }
}
