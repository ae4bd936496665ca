//! Instructions as text.

use callgrove_format::arch::Arch;
use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};
use yaxpeax_arch::{Decoder as _, U8Reader};

/// The instruction that `code` begins with, when that is at `address`. x86-64 is in Intel's syntax.
pub fn text(arch: Arch, code: &[u8], address: u64) -> String {
    match arch {
        Arch::X86_64 => {
            let (mut formatter, mut text) = (IntelFormatter::new(), String::new());
            let options = formatter.options_mut();
            options.set_hex_prefix("0x");
            options.set_hex_suffix("");
            options.set_uppercase_hex(false);
            options.set_branch_leading_zeros(false);
            options.set_show_branch_size(false);
            options.set_space_after_operand_separator(true);
            formatter.format(
                &Decoder::with_ip(64, &code[..code.len().min(15)], address, DecoderOptions::NONE).decode(),
                &mut text,
            );
            text
        }
        Arch::Aarch64 => {
            match yaxpeax_arm::armv8::a64::InstDecoder::default().decode(&mut U8Reader::new(code)) {
                Ok(instruction) => instruction.to_string(),
                Err(_) => {
                    format!(".inst {:#010x}", code.first_chunk().map_or(0, |word| u32::from_le_bytes(*word)))
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_architectures_read_as_their_manuals_have_them() {
        assert_eq!(text(Arch::X86_64, b"\x48\x83\xec\x10", 0), "sub rsp, 0x10");
        assert_eq!(text(Arch::Aarch64, &0xa9be_7bfd_u32.to_le_bytes(), 0), "stp x29, x30, [sp, #-0x20]!");
    }
}
