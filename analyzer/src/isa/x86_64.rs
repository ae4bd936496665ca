//! x86-64, through iced.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, InstructionInfoOptions, OpAccess,
    OpKind, Register,
};
use smallvec::{SmallVec, smallvec};

use super::{Effect, Flow, Instruction};

const BP: u8 = 6;
const SP: u8 = 7;

/// The DWARF number of the general register that this is, or is a part of.
fn number(register: Register) -> Option<u8> {
    const DWARF: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    register.is_gpr().then(|| DWARF[register.full_register().number()])
}

pub fn decode(code: &[u8], address: u64) -> Option<Instruction> {
    let decoded = Decoder::with_ip(64, &code[..code.len().min(15)], address, DecoderOptions::NONE).decode();
    let target = decoded.near_branch_target();
    let flow = match decoded.flow_control() {
        _ if decoded.is_invalid() => return None,
        _ if matches!(decoded.code(), Code::Hlt | Code::Int3) => Flow::Stop,
        FlowControl::ConditionalBranch => Flow::Branch(target),
        FlowControl::UnconditionalBranch => Flow::Jump(target),
        FlowControl::Call if decoded.is_call_near() => Flow::Call(Some(target)),
        FlowControl::IndirectCall => Flow::Call(None),
        FlowControl::Return => Flow::Return,
        FlowControl::IndirectBranch if decoded.is_ip_rel_memory_operand() => {
            Flow::TailCall(Some(decoded.ip_rel_memory_address()))
        }
        FlowControl::IndirectBranch => Flow::Indirect,
        FlowControl::Exception => Flow::Stop,
        _ => Flow::Next,
    };
    let effects = if flow == Flow::Next {
        pointer_effects(&decoded).unwrap_or_else(|| clobbers(&decoded))
    } else {
        SmallVec::new()
    };
    Some(Instruction { address, length: decoded.len() as u8, flow, effects })
}

fn pointer_effects(decoded: &iced_x86::Instruction) -> Option<SmallVec<[Effect; 4]>> {
    let register = |operand| {
        (decoded.op_kind(operand) == OpKind::Register).then(|| number(decoded.op_register(operand)))?
    };
    let memory = || {
        let plain = decoded.memory_base().is_gpr64()
            && decoded.memory_index() == Register::None
            && !decoded.has_segment_prefix();
        Some((number(decoded.memory_base()).filter(|_| plain)?, decoded.memory_displacement64() as i32))
    };
    let move_sp = |add| Effect::Set { to: SP, from: SP, add };
    let pop = |to| [Effect::Load { to, base: SP, offset: 0 }, move_sp(8)];
    Some(match decoded.code() {
        Code::Push_r64 | Code::Push_rm64 | Code::Pushq_imm8 | Code::Pushq_imm32 | Code::Pushfq => {
            let from = if decoded.op_count() > 0 { register(0) } else { None };
            smallvec![Effect::Store { from, base: SP, offset: -8 }, move_sp(-8)]
        }
        Code::Pop_r64 => pop(register(0).filter(|&to| to != SP)?).into_iter().collect(),
        Code::Popfq => smallvec![move_sp(8)],
        Code::Leaveq => [Effect::Set { to: SP, from: BP, add: 0 }].into_iter().chain(pop(BP)).collect(),
        Code::Mov_r64_rm64 | Code::Mov_rm64_r64 => smallvec![match (register(0), register(1)) {
            (Some(to), Some(from)) => Effect::Set { to, from, add: 0 },
            (Some(to), None) => memory().map(|(base, offset)| Effect::Load { to, base, offset })?,
            (None, from) => memory().map(|(base, offset)| Effect::Store { from, base, offset })?,
        }],
        Code::Lea_r64_m => {
            smallvec![memory().zip(register(0)).map(|((from, add), to)| Effect::Set { to, from, add })?]
        }
        code @ (Code::Add_rm64_imm8 | Code::Add_rm64_imm32 | Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32) => {
            let (to, amount) = (register(0)?, decoded.immediate(1) as i32);
            let adds = matches!(code, Code::Add_rm64_imm8 | Code::Add_rm64_imm32);
            smallvec![Effect::Set { to, from: to, add: if adds { amount } else { amount.checked_neg()? } }]
        }
        _ => return None,
    })
}

fn clobbers(decoded: &iced_x86::Instruction) -> SmallVec<[Effect; 4]> {
    let mut factory = InstructionInfoFactory::new();
    let used = factory.info_options(decoded, InstructionInfoOptions::NO_MEMORY_USAGE).used_registers().iter();
    let written =
        used.filter(|used| !matches!(used.access(), OpAccess::None | OpAccess::Read | OpAccess::CondRead));
    written.filter_map(|used| number(used.register()).map(Effect::Clobber)).collect()
}
