//! Evaluates the DWARF expressions of signal frames, PLT stubs and realigned stacks.

use gimli::{Encoding, EvaluationResult, Format, LittleEndian, Value};

use super::rule::Expression;
use crate::quality::Cause;

/// Expressions can loop; those in unwind tables have a dozen operations.
const MOST_OPERATIONS: u32 = 256;

/// Something that an expression asks for.
pub enum Input {
    Register(u16),
    Word(u64),
}

impl Expression {
    /// `cfa` is the initial value for a register's expression; the CFA's own has none.
    pub fn evaluate(
        &self,
        cfa: Option<u64>,
        mut read: impl FnMut(Input) -> Result<u64, Cause>,
    ) -> Result<u64, Cause> {
        let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
        let mut evaluation =
            gimli::Expression(gimli::EndianSlice::new(&self.0, LittleEndian)).evaluation(encoding);
        evaluation.set_max_iterations(MOST_OPERATIONS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut progress = evaluation.evaluate();
        loop {
            progress = match progress.map_err(|_| Cause::BadFrame)? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(read(Input::Register(register.0))?))
                }
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(read(Input::Word(address))?))
                }
                EvaluationResult::RequiresCallFrameCfa => {
                    evaluation.resume_with_call_frame_cfa(cfa.ok_or(Cause::BadFrame)?)
                }
                _ => return Err(Cause::BadFrame),
            };
        }
        evaluation.value_result().and_then(|value| value.to_u64(u64::MAX).ok()).ok_or(Cause::BadFrame)
    }
}
