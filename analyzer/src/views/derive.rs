//! Derived metrics: arithmetic on an item's values.

use crate::ids::Id;
use crate::metrics::{Metric, MetricId};

/// The longest expression, in operations with earlier derived metrics written out, and its deepest nesting.
const MOST_OPERATIONS: usize = 4096;
const DEEPEST: usize = 64;

/// A computed column.
#[derive(Clone, Debug, PartialEq)]
pub struct Derived {
    /// Its name.
    pub name: String,
    /// In postfix order.
    operations: Vec<Operation>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operation {
    Number(f64),
    Metric(MetricId),
    Binary(char),
}

impl Derived {
    /// Reads `NAME=EXPRESSION`, which may use `metrics` and `earlier` derived ones. Braces quote a name.
    pub fn parse(text: &str, metrics: &[Metric], earlier: &[Self]) -> Result<Self, String> {
        let (name, rest) =
            text.split_once('=').ok_or("write it as NAME=EXPRESSION, such as each={cpu-time}/samples")?;
        let name = crate::text::printable(name.trim().as_bytes());
        let mut parser = Parser { rest, metrics, earlier, operations: Vec::new() };
        if name.is_empty() || parser.names().any(|known| known == name) {
            return Err(format!("the name {name:?} is empty or taken; choose another"));
        }
        parser.sum(0)?;
        match parser.rest.trim() {
            "" => Ok(Self { name, operations: parser.operations }),
            rest => Err(format!("expected one of + - * / before {rest:?}")),
        }
    }

    /// `None` if it has no value, as after a division by zero.
    pub fn evaluate(&self, value: impl Fn(MetricId) -> Option<u64>) -> Option<f64> {
        let mut stack = smallvec::SmallVec::<[f64; 8]>::new();
        for &operation in &self.operations {
            let result = match operation {
                Operation::Number(number) => number,
                Operation::Metric(metric) => value(metric)? as f64,
                Operation::Binary(sign) => match (stack.pop()?, stack.pop()?, sign) {
                    (right, left, '+') => left + right,
                    (right, left, '-') => left - right,
                    (right, left, '*') => left * right,
                    (right, left, _) => left / right,
                },
            };
            stack.push(Some(result).filter(|result| result.is_finite())?);
        }
        stack.pop()
    }
}

struct Parser<'a> {
    rest: &'a str,
    metrics: &'a [Metric],
    earlier: &'a [Derived],
    operations: Vec<Operation>,
}

impl<'a> Parser<'a> {
    fn names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let metrics = self.metrics.iter().map(|metric| metric.name.as_str());
        metrics.chain(self.earlier.iter().map(|derived| derived.name.as_str()))
    }

    fn take(&mut self, signs: &str) -> Option<char> {
        let sign = self.rest.trim_start().chars().next().filter(|&sign| signs.contains(sign))?;
        self.rest = &self.rest.trim_start()[1..];
        Some(sign)
    }

    fn chain(
        &mut self,
        signs: &str,
        operand: impl Fn(&mut Self) -> Result<(), String>,
    ) -> Result<(), String> {
        operand(self)?;
        while let Some(sign) = self.take(signs) {
            operand(self)?;
            self.operations.push(Operation::Binary(sign));
        }
        Ok(())
    }

    fn sum(&mut self, depth: usize) -> Result<(), String> {
        self.chain("+-", |parser| parser.chain("*/", |parser| parser.operand(depth + 1)))
    }

    fn operand(&mut self, depth: usize) -> Result<(), String> {
        if depth > DEEPEST || self.operations.len() > MOST_OPERATIONS {
            return Err(format!("it has over {MOST_OPERATIONS} operations or {DEEPEST} levels; simplify it"));
        }
        let word = match self.take("-({") {
            Some('-') => {
                self.operations.push(Operation::Number(0.0));
                return self.operand(depth + 1).map(|()| self.operations.push(Operation::Binary('-')));
            }
            Some('(') => {
                return self
                    .sum(depth)
                    .and_then(|()| self.take(")").map(drop).ok_or("a ) is missing".to_owned()));
            }
            Some(_) => {
                let word;
                (word, self.rest) = self.rest.split_once('}').ok_or("a } is missing")?;
                word
            }
            None => self.word(),
        };
        let position = self.names().position(|name| name == word);
        match (position, word.parse().ok().filter(|number: &f64| number.is_finite())) {
            (Some(index), _) if index < self.metrics.len() => {
                self.operations.push(Operation::Metric(MetricId::at(index)))
            }
            (Some(index), _) => self.operations.extend(&self.earlier[index - self.metrics.len()].operations),
            (None, Some(number)) => self.operations.push(Operation::Number(number)),
            (None, None) => {
                let names: Vec<_> = self.names().map(|name| format!("{{{name}}}")).collect();
                return Err(format!(
                    "expected a number or a metric, not {word:?}; choose from {}",
                    names.join(", ")
                ));
            }
        }
        Ok(())
    }

    fn word(&mut self) -> &'a str {
        let text = self.rest.trim_start();
        let is_number = text.starts_with(|first: char| first.is_ascii_digit());
        let in_word = |&(at, next): &(usize, char)| {
            next.is_alphanumeric()
                || "_.".contains(next)
                || (is_number && "+-".contains(next) && text[..at].ends_with(['e', 'E']))
        };
        let word;
        (word, self.rest) =
            text.split_at(text.char_indices().find(|next| !in_word(next)).map_or(text.len(), |(at, _)| at));
        word
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With 600 of cpu-time and 3 samples.
    fn value(text: &str) -> Result<Option<f64>, String> {
        let metrics = crate::views::testing::profile(&[]).metrics;
        let earlier = [Derived::parse("twice=2*samples", &metrics, &[]).unwrap()];
        Ok(Derived::parse(text, &metrics, &earlier)?.evaluate(|metric| Some([600, 3][metric.index()])))
    }

    #[test]
    fn arithmetic_has_the_usual_precedence() {
        for (text, expected) in
            [("x={cpu-time}/samples", 200.0), ("x = 1 + 2 * -(twice - 1)", -9.0), ("x=8/2/2-1-1e-1*10", 0.0)]
        {
            assert_eq!(value(text), Ok(Some(expected)), "{text}");
        }
        assert_eq!(value("x=1/(1/(samples-3))"), Ok(None));
    }

    #[test]
    fn a_mistake_is_named() {
        let nested = format!("x={}1", "(".repeat(100_000));
        for (text, named) in [
            ("x=cpu-time", "{cpu-time}"),
            ("x=(1", ")"),
            ("x=1 2", "\"2\""),
            ("samples=1", "taken"),
            ("1", "NAME="),
            (&nested, "levels"),
        ] {
            assert!(value(text).unwrap_err().contains(named), "{text}");
        }
    }
}
