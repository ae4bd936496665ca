//! PAPI's preset names, and the generic event that each one stands for, if any does.

/// How close the kernel's generic events come to a preset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Match {
    /// This event counts it.
    Exact(&'static str),
    /// This event counts it, where the last cache is of level 3.
    LastLevel(&'static str),
    /// This event counts something like it, or only on some CPUs.
    Near(&'static str),
    None,
}

pub struct Preset {
    pub name: String,
    pub description: String,
    pub generic: Match,
}

fn generic(name: &str) -> Match {
    match name {
        "TOT_CYC" => Match::Exact("cycles"),
        "REF_CYC" => Match::Exact("ref-cycles"),
        "TOT_INS" => Match::Exact("instructions"),
        "BR_INS" => Match::Exact("branches"),
        "BR_MSP" => Match::Exact("branch-misses"),
        // Despite its name, the kernel has this event count every line that the cache takes in.
        "L1_DCM" => Match::Exact("L1-dcache-load-misses"),
        "L1_STM" => Match::Exact("L1-dcache-store-misses"),
        "L1_DCR" => Match::Exact("L1-dcache-loads"),
        "L1_DCW" => Match::Exact("L1-dcache-stores"),
        "L1_ICM" => Match::Exact("L1-icache-load-misses"),
        "L1_ICA" | "L1_ICR" => Match::Exact("L1-icache-loads"),
        "TLB_IM" => Match::Exact("iTLB-load-misses"),
        "L3_LDM" => Match::LastLevel("LLC-load-misses"),
        "L3_STM" => Match::LastLevel("LLC-store-misses"),
        "L3_DCR" => Match::LastLevel("LLC-loads"),
        "L3_DCW" => Match::LastLevel("LLC-stores"),
        "L1_LDM" => Match::Near("L1-dcache-load-misses"),
        "L1_DCA" | "LD_INS" => Match::Near("L1-dcache-loads"),
        "SR_INS" => Match::Near("L1-dcache-stores"),
        "L3_TCM" => Match::Near("cache-misses"),
        "L3_TCA" => Match::Near("cache-references"),
        "TLB_DM" => Match::Near("dTLB-load-misses"),
        "STL_ICY" => Match::Near("stalled-cycles-frontend"),
        "RES_STL" => Match::Near("stalled-cycles-backend"),
        _ => Match::None,
    }
}

/// The presets that are not about a level of cache.
const OTHERS: &str = "\
TOT_CYC cycles;REF_CYC reference cycles;TOT_INS instructions completed;TOT_IIS instructions issued;\
INT_INS integer instructions;LD_INS loads;SR_INS stores;LST_INS loads and stores;\
SYC_INS synchronising instructions;VEC_INS vector instructions;BR_INS branches;\
BR_UCN unconditional branches;BR_CN conditional branches;BR_TKN conditional branches taken;\
BR_NTK conditional branches not taken;BR_MSP mispredicted branches;BR_PRC well predicted branches;\
BTAC_M misses of the branch target cache;FP_INS floating-point instructions;FMA_INS fused multiply-adds;\
FML_INS floating-point multiplications;FAD_INS floating-point additions;FDV_INS floating-point divisions;\
FSQ_INS square roots;FNV_INS reciprocals;FP_OPS floating-point operations;\
SP_OPS single-precision operations;DP_OPS double-precision operations;\
VEC_SP single-precision vector instructions;VEC_DP double-precision vector instructions;\
TLB_DM data TLB misses;TLB_IM instruction TLB misses;TLB_TL all TLB misses;TLB_SD TLB shootdowns;\
PRF_DM data prefetches that miss;CA_SNP snoops;CA_SHR requests for a shared line;\
CA_CLN requests for a clean line;CA_INV requests to invalidate a line;CA_ITV requests to intervene on a line;\
CSR_FAL failed conditional stores;CSR_SUC successful conditional stores;CSR_TOT conditional stores;\
BRU_IDL cycles with the branch units idle;FXU_IDL cycles with the integer units idle;\
FPU_IDL cycles with the floating-point units idle;LSU_IDL cycles with the load and store units idle;\
MEM_SCY cycles stalled on memory;MEM_RCY cycles stalled on reads;MEM_WCY cycles stalled on writes;\
RES_STL cycles stalled on any resource;FP_STAL cycles with the floating-point units stalled;\
STL_ICY cycles that issue nothing;FUL_ICY cycles that issue the most;STL_CCY cycles that complete nothing;\
FUL_CCY cycles that complete the most;HW_INT hardware interrupts";

/// Every preset.
pub fn all() -> impl Iterator<Item = Preset> {
    let sides = [("DC", "data cache"), ("IC", "instruction cache"), ("TC", "cache")];
    let outcomes = [('M', "misses"), ('H', "hits"), ('A', "accesses"), ('R', "reads"), ('W', "writes")];
    let mut named: Vec<(String, String)> = (OTHERS.split(';').filter_map(|entry| entry.split_once(' ')))
        .map(|(name, description)| (name.to_owned(), description.to_owned()))
        .collect();
    for level in 1..=3 {
        for (code, side) in sides {
            named.extend(outcomes.map(|(letter, outcome)| {
                (format!("L{level}_{code}{letter}"), format!("level {level} {side} {outcome}"))
            }));
        }
        named.push((format!("L{level}_LDM"), format!("level {level} load misses")));
        named.push((format!("L{level}_STM"), format!("level {level} store misses")));
    }
    named.into_iter().map(|(name, description)| Preset {
        generic: generic(&name),
        name: format!("PAPI_{name}"),
        description,
    })
}

/// The preset of this name.
pub fn find(name: &str) -> Option<Preset> {
    name.starts_with("PAPI_").then(|| all().find(|preset| preset.name == name))?
}
