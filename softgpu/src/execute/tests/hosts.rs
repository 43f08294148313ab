//! Checks that a host's vector instructions change no result.

use std::collections::BTreeSet;

use super::encodings;
use crate::base::architecture::ARCHITECTURES;
use crate::decode::operand::{ACCUMULATOR, EXEC, VCC, VECTOR};
use crate::decode::{Decoded, Decoder, Kind};
use crate::execute::bind::handlers;
use crate::execute::simd::Level;
use crate::execute::{InitialState, Vgpr, Wave, WorkGroup};

/// Infinities, NaNs, zeros and denormals, as singles, as the high words of doubles, and as halves.
const SPECIAL: [u32; 12] = [
    0,
    1,
    0x7f80_0000,
    0x7f80_0123,
    0x7fc0_0456,
    0x7ff0_0000,
    0x7ff8_0789,
    0x7c00_7c00,
    0x7c01_7e02,
    0x7e03_7c04,
    0x3f80_0000,
    0x3c00_8000,
];
const REGISTERS: u16 = 128;

/// The registers and the masks after an instruction has run on seeded values.
fn outcome(decoded: &Decoded, level: Level, wave_size: usize, seed: u64) -> Option<Vec<Vgpr>> {
    level.choose();
    let (mut random, mut wave) = (fastrand::Rng::with_seed(seed), Wave::new());
    let mode = if seed.is_multiple_of(2) { 0xf0 } else { 0 };
    wave.start(&InitialState { pc: 0, mode, wave_size }, &[], &[], 0..wave_size);
    let all = || (0..REGISTERS).flat_map(|nth| [VECTOR + nth, ACCUMULATOR + nth]);
    for code in all() {
        wave.vgpr_mut(code).fill_with(|| {
            match SPECIAL.get(random.usize(..SPECIAL.len() * 3 / 2)) {
                Some(bits) => bits | random.u32(..2) << 31,
                None => random.u32(..),
            }
        });
    }
    wave.set_lane_mask(EXEC, random.u64(..) | random.u64(..));
    for (inst, handler) in handlers(decoded)? {
        handler(&mut wave, &inst, &mut WorkGroup::new(0)).ok()?;
    }
    let scalars = [0, 1, VCC, VCC + 1, EXEC, EXEC + 1].map(|code| wave.row(code, 0));
    Some(all().map(|code| *wave.vgpr(code)).chain(scalars).collect())
}

#[test]
fn every_vector_instruction_gives_the_same_bits_with_each_set_of_host_instructions() {
    let levels = [Level::Avx2, Level::Avx512].into_iter().filter(|it| *it <= Level::of_host());
    assert!(levels.clone().count() > 0, "this test needs a host with AVX2");
    let (mut tried, mut different) = (BTreeSet::new(), BTreeSet::new());
    for architecture in ARCHITECTURES {
        let (decoder, wave_size) =
            (Decoder::new(architecture), if architecture.has_wave32 { 32 } else { 64 });
        for forms in encodings::all(architecture) {
            let mut decoded = decoder.decode(forms[0]);
            let inst = &mut decoded.inst;
            let is_vector = matches!(inst.kind, Kind::Vector | Kind::Compare(_) | Kind::Matrix(_));
            if !is_vector || !tried.insert((inst.name, wave_size)) {
                continue;
            }
            let name = inst.name;
            inst.src = [VECTOR + 32, VECTOR + 64, VECTOR + 96];
            for seed in 0..4 {
                let plain = outcome(&decoded, Level::Sse2, wave_size, seed);
                if levels.clone().any(|level| outcome(&decoded, level, wave_size, seed) != plain) {
                    different.insert(name);
                }
            }
        }
    }
    assert!(tried.len() > 1000, "{}", tried.len());
    assert!(different.is_empty(), "{different:?}");
}
