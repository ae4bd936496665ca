//! Checks on a profile's paths.

use regex::Regex;

use super::*;

/// Folded stacks. Patterns are regular expressions over `;outer;inner;`.
#[derive(Debug)]
pub struct Folded(pub Vec<(String, u64)>);

impl Folded {
    pub fn parse(folded: &str) -> Self {
        let line = |line: &str| {
            let (path, weight) = line.rsplit_once(' ').unwrap();
            (format!(";{path};"), weight.parse().unwrap())
        };
        Self(folded.lines().map(line).collect())
    }

    pub fn ms(&self, pattern: &str) -> f64 {
        self.weight(pattern) as f64 / 1e6
    }

    /// The sum of the weights of the paths that match, in the metric's base unit.
    pub fn weight(&self, pattern: &str) -> u64 {
        let pattern = Regex::new(pattern).unwrap();
        self.0.iter().filter(|(path, _)| pattern.is_match(path)).map(|(_, weight)| weight).sum()
    }

    /// Allows for sampling error, and for what an overloaded recorder loses.
    #[track_caller]
    pub fn assert_ms(&self, pattern: &str, expected: f64) {
        let (got, within) = (self.ms(pattern), 15.0 + expected / 10.0);
        let unsampled =
            if expected > got { self.ms("<lost samples>|<not observed>").min(expected / 2.0) } else { 0.0 };
        assert!(
            (got - expected).abs() <= within + unsampled,
            "{got} ms in {pattern}, not {expected}: {self:#?}"
        );
    }

    #[track_caller]
    pub fn assert_never(&self, pattern: &str) {
        assert!(self.ms(pattern) == 0.0, "found {pattern}: {self:#?}");
    }

    /// `function` was sampled, and every stack that has it and claims to be complete matches `path`.
    #[track_caller]
    pub fn assert_true_or_partial(&self, function: &str, path: &str) {
        assert!(self.ms(&format!(";{function};")) > 0.0, "no {function}: {self:#?}");
        let [within, expected] = [&format!(";{function};"), path].map(|pattern| Regex::new(pattern).unwrap());
        for (stack, _) in self.0.iter().filter(|(stack, _)| within.is_match(stack)) {
            assert!(stack.starts_with(PARTIAL) || expected.is_match(stack), "{stack} is not {path}");
        }
    }

    pub(super) fn is_complete(&self, function: &str) -> bool {
        self.ms(&format!("^{PARTIAL}(.*;)?{function};")) <= 0.05 * self.ms(&format!(";{function};"))
    }

    /// The same, and nearly all of them are complete.
    #[track_caller]
    pub fn assert_path(&self, function: &str, path: &str) {
        self.assert_true_or_partial(function, path);
        assert!(self.is_complete(function), "{function} has partial stacks: {self:#?}");
    }

    /// The profile that `chain.c` describes, with debug information.
    #[track_caller]
    pub fn assert_chain(&self) {
        self.assert_path("inlined", "^;_start;.*;main;middle;leaf;inlined;");
    }

    /// The profile that `bakery.c` describes.
    #[track_caller]
    pub fn assert_bakery(&self) {
        self.assert_ms("^;_start;.*;main;knead;mix;", 500.0);
        self.assert_ms(";main;whisk;mix;", 200.0);
        self.assert_ms(";main;bake;", 300.0);
        self.assert_ms(";main;bake;glaze;", 100.0);
    }
}
