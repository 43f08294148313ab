//! What a memory instruction moves, as its mnemonic says in any encoding.

use super::inst::{Access, Atomic, Part};

/// `None` for an instruction that is no plain load, store or atomic. `returns` is for the atomics
/// whose mnemonic does not say whether they give the old value.
pub fn of(name: &str, returns: bool) -> Option<Access> {
    let words: Vec<_> = name.split('_').skip(1).collect();
    let has = |word: &str| words.contains(&word);
    let is_special = ["src2", "addtid", "block", "ordered", "gs"].into_iter().any(has);
    if is_special || has("format") && has("d16") {
        return None;
    }
    let size = words.iter().find_map(|word| size_of(word));
    let part = match (has("hi"), has("d16")) {
        (true, _) => Part::High,
        (false, true) => Part::Low,
        (false, false) => Part::Whole,
    };
    Some(match *words.first()? {
        "load" | "read" | "read2" | "read2st64" => {
            let signed = ["sbyte", "sshort", "i8", "i16"].into_iter().any(has);
            Access::Load { len: size?, signed, part }
        }
        "store" | "write" | "write2" | "write2st64" => Access::Store { len: size?, part },
        _ => Access::Atomic {
            len: size.unwrap_or(4),
            op: atomic(&words).filter(|_| !has("2addr"))?,
            returns: returns || has("rtn"),
        },
    })
}

/// The bytes that a word of a mnemonic stands for.
fn size_of(word: &str) -> Option<u8> {
    Some(match word {
        "byte" | "ubyte" | "sbyte" | "b8" | "u8" | "i8" => 1,
        "short" | "ushort" | "sshort" | "b16" | "u16" | "i16" => 2,
        "dword" | "b32" | "x" => 4,
        "dwordx2" | "b64" | "u64" | "i64" | "f64" | "x2" | "xy" => 8,
        "dwordx3" | "b96" | "xyz" => 12,
        "dwordx4" | "b128" | "xyzw" => 16,
        _ => return None,
    })
}

fn atomic(words: &[&str]) -> Option<Atomic> {
    use Atomic::*;
    let kind = *words.last()?;
    let (is_float, is_signed) = (kind.starts_with('f'), matches!(kind, "i32" | "i64"));
    Some(match words.strip_prefix(&["atomic"]).unwrap_or(words) {
        ["swap" | "wrxchg" | "storexchg", ..] => Swap,
        ["cmpswap" | "cmpst" | "cmpstore", ..] if !is_float => CompareSwap,
        ["pk", "add", .., "f16"] => PackedF16Add,
        ["pk", "add", .., "bf16"] => PackedBf16Add,
        ["add", ..] if is_float => FloatAdd,
        ["min", ..] if is_float => FloatMin,
        ["max", ..] if is_float => FloatMax,
        ["min", ..] if is_signed => SignedMin,
        ["max", ..] if is_signed => SignedMax,
        ["add", ..] => Add,
        ["csub", ..] | ["sub", "clamp", ..] => SaturatingSubtract,
        ["cond", "sub", ..] => SubtractIfEnough,
        ["sub", ..] => Subtract,
        ["rsub", ..] => SubtractFrom,
        ["mskor", ..] => MaskOr,
        ["smin", ..] => SignedMin,
        ["smax", ..] => SignedMax,
        ["umin" | "min", ..] => Min,
        ["umax" | "max", ..] => Max,
        ["and", ..] => And,
        ["or", ..] => Or,
        ["xor", ..] => Xor,
        ["inc", ..] => Increment,
        ["dec", ..] => Decrement,
        _ => return None,
    })
}
