//! Short forms of long C++ and Rust names, for where there is little room.

use std::borrow::Cow;

/// A name of up to this many bytes is left as it is.
const SHORT: usize = 32;

/// Drops parameters, template arguments and outer namespaces. Different functions may come out the same.
pub fn shorten(name: &str) -> Cow<'_, str> {
    if name.len() <= SHORT || !(name.contains("::") || name.ends_with([')', '>']) && !name.contains(" (")) {
        return name.into();
    }
    let bare = without_brackets(&name.replace("(anonymous namespace)::", ""), 8);
    let parts: Vec<_> = bare.trim_end_matches(" const").split("::").filter(|part| !part.is_empty()).collect();
    // A closure or a lambda says nothing without the function that it is in.
    let closures =
        parts.iter().rev().take_while(|part| part.starts_with('{') || part.starts_with("operator()")).count();
    match parts[parts.len().saturating_sub(closures + if closures > 1 { 1 } else { 2 })..].join("::") {
        short if short.is_empty() => name.into(),
        short => short.into(),
    }
}

/// Rust's `<Type as Trait>` at the start becomes the type, as far as `levels` deep.
fn without_brackets(name: &str, levels: usize) -> String {
    let (mut bare, mut depth, mut opened_at, mut type_end) = (String::new(), 0usize, 0, None);
    let mut rest = name;
    while let Some(next) = rest.chars().next() {
        let at = name.len() - rest.len();
        let operator = rest.strip_prefix("operator").map(|sign| {
            8 + if sign.starts_with("()") {
                2
            } else {
                sign.len() - sign.trim_start_matches(['<', '>', '-', '=']).len()
            }
        });
        let token;
        (token, rest) =
            rest.split_at(operator.unwrap_or(if rest.starts_with("->") { 2 } else { next.len_utf8() }));
        match token {
            "<" | "(" => {
                opened_at = if depth == 0 { at } else { opened_at };
                depth += 1;
            }
            ">" | ")" if depth > 0 => {
                depth -= 1;
                if depth == 0 && opened_at == 0 && token == ">" && levels > 0 {
                    bare = without_brackets(&name[1..type_end.unwrap_or(at)], levels - 1);
                }
            }
            " " if depth == 1 && rest.starts_with("as ") => type_end = type_end.or(Some(at)),
            _ if depth == 0 => bare.push_str(token),
            _ => {}
        }
    }
    bare
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_keeps_its_function_and_its_type() {
        for (long, short) in [
            (
                "llvm::PassManager<llvm::Function, llvm::Analysis<void (int)> >::run(llvm::Function&) const",
                "PassManager::run",
            ),
            ("(anonymous namespace)::Parser::operator<<(std::vector<int> const&)", "Parser::operator<<"),
            ("<alloc::vec::Vec<T, A> as core::ops::drop::Drop>::drop", "Vec::drop"),
            (
                "std::thread::spawn::<fn() -> u8, core::option::Option<u8>>::{closure#0}",
                "thread::spawn::{closure#0}",
            ),
            ("a_c_function_with_a_very_long_name_indeed", "a_c_function_with_a_very_long_name_indeed"),
            ("area(double, double)", "area(double, double)"),
        ] {
            assert_eq!(shorten(long), short);
        }
    }
}
