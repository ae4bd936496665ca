//! aarch64, whose few encodings that matter here are told apart by masks.

use smallvec::{SmallVec, smallvec};

use super::{Effect, Flow, Instruction};

/// As a base or in an addition this number is the stack pointer; elsewhere it is the zero register.
const SP: u8 = 31;

fn field(word: u32, from: u32, bits: u32) -> u32 {
    word >> from & ((1 << bits) - 1)
}

fn signed(word: u32, from: u32, bits: u32) -> i32 {
    (word << (32 - from - bits)) as i32 >> (32 - bits)
}

pub fn decode(word: u32, address: u64) -> Instruction {
    let is = |mask: u32, value: u32| word & mask == value;
    let target = |from, bits| address.wrapping_add_signed(i64::from(signed(word, from, bits)) * 4);
    let flow = match () {
        () if is(0xfc00_0000, 0x1400_0000) => Flow::Jump(target(0, 26)),
        () if is(0xfc00_0000, 0x9400_0000) => Flow::Call(Some(target(0, 26))),
        () if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => Flow::Branch(target(5, 19)),
        () if is(0x7e00_0000, 0x3600_0000) => Flow::Branch(target(5, 14)),
        // These three include the forms that authenticate their target.
        () if is(0xfeff_f000, 0xd65f_0000) => Flow::Return,
        () if is(0xfeff_f000, 0xd63f_0000) => Flow::Call(None),
        () if is(0xfeff_f000, 0xd61f_0000) && matches!(field(word, 5, 5), 16 | 17) => Flow::TailCall(None),
        () if is(0xfeff_f000, 0xd61f_0000) => Flow::Indirect,
        () if is(0xffe0_001f, 0xd420_0000) || is(0xffff_0000, 0) => Flow::Stop,
        () => Flow::Next,
    };
    let effects = if flow == Flow::Next { effects(word, address) } else { SmallVec::new() };
    Instruction { address, length: 4, flow, effects }
}

fn effects(word: u32, address: u64) -> SmallVec<[Effect; 4]> {
    let is = |mask: u32, value: u32| word & mask == value;
    let (to, from) = (field(word, 0, 5) as u8, field(word, 5, 5) as u8);
    match () {
        // Add or subtract an immediate.
        () if is(0xbf80_0000, 0x9100_0000) => {
            let amount = (field(word, 10, 12) << (12 * field(word, 22, 1))) as i32;
            smallvec![Effect::Set { to, from, add: if field(word, 30, 1) == 0 { amount } else { -amount } }]
        }
        () if is(0xffe0_ffe0, 0xaa00_03e0) && to != SP && field(word, 16, 5) != 31 => {
            smallvec![Effect::Set { to, from: field(word, 16, 5) as u8, add: 0 }]
        }
        // The size of a large frame is moved into a register, and added or subtracted from there.
        () if is(0xffe0_0000, 0xd280_0000) && to != SP => {
            smallvec![Effect::Constant { to, value: field(word, 5, 16) as i32 }]
        }
        () if is(0xbfe0_fc00, 0x8b20_6000) && field(word, 16, 5) != 31 => {
            smallvec![Effect::Add {
                to,
                from,
                amount: field(word, 16, 5) as u8,
                negated: field(word, 30, 1) == 1
            }]
        }
        () if is(0x9f00_0000, 0x9000_0000) && to != SP => {
            let pages = i64::from(signed(word, 5, 19)) << 2 | i64::from(field(word, 29, 2));
            smallvec![Effect::Address { to, address: (address & !0xfff).wrapping_add_signed(pages << 12) }]
        }
        // A prefetch has its kind where a load has its register. Some atomics share its opcode.
        () if is(0xfec0_0000, 0xf880_0000) && !is(0x0120_0c00, 0x0020_0000) => SmallVec::new(),
        () if is(0x0a00_0000, 0x0800_0000) => memory_effects(word),
        // These can write to the stack pointer: an addition of an extended register, a logical
        // immediate, and an addition of vector lengths.
        () if is(0x3fe0_0000, 0x0b20_0000)
            || (is(0x1f80_0000, 0x1200_0000) && field(word, 29, 2) != 3)
            || is(0xffa0_f800, 0x0420_5000) =>
        {
            smallvec![Effect::Clobber(to)]
        }
        // Other arithmetic on general registers, but for the conditional comparisons.
        () if (is(0x1c00_0000, 0x1000_0000) || is(0x0e00_0000, 0x0a00_0000))
            && !is(0x1fe0_0000, 0x1a40_0000)
            && to != SP =>
        {
            smallvec![Effect::Clobber(to)]
        }
        // Moves from system, floating-point and vector registers.
        () if (is(0xfff0_0000, 0xd530_0000)
            || is(0x7f37_fc00, 0x1e26_0000)
            || is(0xbfe0_ec00, 0x0e00_2c00))
            && to != SP =>
        {
            smallvec![Effect::Clobber(to)]
        }
        () => SmallVec::new(),
    }
}

/// Loads and stores of one register or a pair. Only those with an immediate offset are followed.
fn memory_effects(word: u32) -> SmallVec<[Effect; 4]> {
    let is = |mask: u32, value: u32| word & mask == value;
    let (base, size, is_vector) = (field(word, 5, 5) as u8, field(word, 30, 2), field(word, 26, 1) == 1);
    // The mode is 1 if the base moves after the access, and 3 if before.
    let (count, offset, mode, is_load, is_whole) = if is(0x3800_0000, 0x2800_0000) {
        let scale = if is_vector { 4 << size } else { 4 << (size >> 1) };
        (2, signed(word, 15, 7) * scale, field(word, 23, 2), field(word, 22, 1) == 1, size == 2)
    } else if is(0x3b20_0000, 0x3800_0000) {
        (
            1,
            signed(word, 12, 9),
            field(word, 10, 2),
            field(word, 22, 2) != 0,
            size == 3 && field(word, 23, 1) == 0,
        )
    } else if is(0x3b00_0000, 0x3900_0000) {
        (
            1,
            (field(word, 10, 12) << size) as i32,
            0,
            field(word, 22, 2) != 0,
            size == 3 && field(word, 23, 1) == 0,
        )
    } else if is(0x3b20_0000, 0x3820_0000) {
        // With a register as the offset; or else atomic, which always loads.
        (1, 0, 0, field(word, 22, 2) != 0 || field(word, 10, 2) != 2, false)
    } else {
        (1, 0, 0, field(word, 22, 1) == 1, false)
    };
    let mut effects = SmallVec::<[Effect; 4]>::new();
    let registers = [field(word, 0, 5) as u8, field(word, 10, 5) as u8]
        .into_iter()
        .zip([0, 8])
        .take(if is_vector { 0 } else { count });
    for (register, step) in registers {
        let offset = if mode == 1 { 0 } else { offset } + step;
        effects.extend(match (is_load, is_whole, Some(register).filter(|&register| register != SP)) {
            (true, true, Some(to)) => Some(Effect::Load { to, base, offset }),
            (true, false, Some(to)) => Some(Effect::Clobber(to)),
            (false, true, from) => Some(Effect::Store { from, base, offset }),
            _ => None,
        });
    }
    // Both of a pair are loaded from where the base pointed before.
    if matches!(effects.first(), Some(&Effect::Load { to, .. }) if to == base) {
        effects.reverse();
    }
    if mode & 1 == 1 {
        effects.push(Effect::Set { to: base, from: base, add: offset });
    }
    effects
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pair_that_overwrites_its_base_does_so_last() {
        // ldp x29, x30, [x29]
        let expected =
            [Effect::Load { to: 30, base: 29, offset: 8 }, Effect::Load { to: 29, base: 29, offset: 0 }];
        assert_eq!(*decode(0xa940_7bbd, 0).effects, expected);
    }

    #[test]
    fn a_register_is_clobbered_by_what_writes_it_and_by_nothing_else() {
        for (word, text, writes) in [
            (0xd53b_d053, "mrs x19, tpidr_el0", true),
            (0x9e66_0013, "fmov x19, d0", true),
            (0x4e08_3c13, "mov x19, v0.d[0]", true),
            (0xb8a1_7813, "ldrsw x19, [x0, x1, lsl #2]", true),
            (0xf8a0_0033, "ldadda x0, x19, [x1]", true),
            (0x9e67_0013, "fmov d19, x0", false),
            (0xf821_6813, "str x19, [x0, x1]", false),
            (0xf980_0013, "prfm pstl2strm, [x0]", false),
        ] {
            assert_eq!(
                *decode(word, 0).effects,
                *Vec::from_iter(writes.then_some(Effect::Clobber(19))),
                "{text}"
            );
        }
    }
}
