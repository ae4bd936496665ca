// Reaches `work` through the x86-64 assembly function that its argument names.
#include "spend.h"

OWN_FRAME void work(void) { SPEND(80); }

#define FUNCTION(name, body) \
  void name(void); \
  __asm__(".text\n.type " #name ", @function\n" #name ":\n" body "\n.size " #name ", . - " #name)

FUNCTION(based_on_rbx,
  ".cfi_startproc; push %rbx; .cfi_def_cfa_offset 16; .cfi_offset rbx, -16\n"
  "mov %rsp, %rbx; .cfi_def_cfa_register rbx\n"
  "sub $1000, %rsp; and $-64, %rsp; call work\n"
  "mov %rbx, %rsp; pop %rbx; .cfi_def_cfa rsp, 8; ret; .cfi_endproc");

// The escape is DW_CFA_def_cfa_expression: *(rsp + 8) + 8.
FUNCTION(by_expression,
  ".cfi_startproc; mov %rsp, %rax; .cfi_def_cfa_register rax\n"
  "sub $500, %rsp; and $-32, %rsp; mov %rax, 8(%rsp); .cfi_escape 0x0f, 5, 0x77, 8, 0x06, 0x23, 8\n"
  "call work; mov 8(%rsp), %rsp; .cfi_def_cfa rsp, 8; ret; .cfi_endproc");

FUNCTION(returns_by_register,
  ".cfi_startproc; push %r12; .cfi_def_cfa_offset 16; .cfi_offset r12, -16\n"
  "mov 8(%rsp), %r12; .cfi_register rip, r12; movq $0, 8(%rsp); call work\n"
  "mov %r12, 8(%rsp); .cfi_offset rip, -8; pop %r12; .cfi_def_cfa_offset 8; ret; .cfi_endproc");

FUNCTION(bare_with_record, "push %rbp; mov %rsp, %rbp; sub $100, %rsp; and $-16, %rsp; call work; leave; ret");
FUNCTION(bare_without_record, "push %rbx; sub $48, %rsp; call work; add $48, %rsp; pop %rbx; ret");

// It leaves by a computed jump, and the frame pointer is still its caller's.
FUNCTION(bare_with_jump, "sub $24, %rsp; call work; add $24, %rsp; pop %rcx; jmp *%rcx");

// It has neither a type nor a size, and does its own work.
void bare_label(void);
__asm__(".text\nbare_label: push %rbx; mov $400000000, %ebx\n1: dec %ebx; jnz 1b; pop %rbx; ret");

OWN_FRAME static void caller(void (*function)(void)) { function(); }

int main(int count, char **arguments) {
#define KIND(name) if (!strcmp(arguments[1], #name)) caller(name)
  KIND(based_on_rbx);
  KIND(by_expression);
  KIND(returns_by_register);
  KIND(bare_with_record);
  KIND(bare_without_record);
  KIND(bare_with_jump);
  KIND(bare_label);
}
