//! Generated kernels give the same bytes on the software GPU as their source does on the host.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use fastrand::Rng;

use crate::harness::build::{clang_of_rocm7, make};
use crate::harness::{Lab, Output, Target, root, rounds};

const TYPES: &str = "u8 i8 u16 i16 u32 i32 u64 i64 f16 f32 f64 u16x2 i16x2 f16x2 f32x2 u32x4";
const OPERATIONS: &str = include_str!("../../fixtures/generated/operations.txt");
const PER_KERNEL: usize = 60;
/// As in `prelude.h`.
const ITEMS: usize = 256;
const OUTPUT_BYTES: usize = ITEMS * 512 * 8 + 64 * 4;

/// An operation's type, its expression, and whether it may stand in a branch.
type Operation = (&'static str, &'static str, bool);

fn operations() -> Vec<Operation> {
    let sections = OPERATIONS.split("\n[").skip(1).enumerate();
    let lines = sections.flat_map(|(nth, text)| {
        text.lines().skip(1).filter_map(move |line| Some((line.split_once(' ')?, nth == 0)))
    });
    lines
        .flat_map(|((types, text), may_branch)| {
            types.split(',').map(move |it| (it, text, may_branch))
        })
        .collect()
}

fn operand(random: &mut Rng, kind: &str) -> String {
    match (kind, random.u8(..12)) {
        ("n", _) => random.u8(..64).to_string(),
        (_, 0) => format!("{kind}({})", random.choice([0, 1, 2, 4, 64, 100]).unwrap()),
        (_, 1) if kind.starts_with('f') => {
            format!("{kind}({})", random.choice(["0.5f", "-1", "-4", "0.375f"]).unwrap())
        }
        (_, nth) => format!("{kind}_{}", nth % 3),
    }
}

fn statement(random: &mut Rng, (kind, text, may_branch): Operation) -> String {
    let target = format!("{kind}_{}", random.u8(..3));
    let work = format!("{target} = clean(T({text}));");
    let work = match random.u8(..8) {
        0 if may_branch => format!("if ($u32 & 4) {work} else {target} = $T;"),
        1 if may_branch => format!("for (u32 left = $u32 % 4; left > 0; left--) {work}"),
        _ => work,
    };
    // Without fresh values, all would end up zero or infinite.
    let whole = format!(
        "{{ using T = {kind}; const u32 a = $u32, b = $u32, c = $u32; {work} *slot = bits({target}); slot += {ITEMS}; "
    );
    let mut parts = whole.split('$');
    let head = parts.next().unwrap().to_owned();
    let filled = parts.fold(head, |done, part| {
        let (name, rest) = part.split_at(part.find(|c: char| !c.is_ascii_alphanumeric()).unwrap());
        done + &operand(random, if name == "T" { kind } else { name }) + rest
    });
    filled + &if random.bool() { fresh(random, kind, &target) } else { String::new() } + "}"
}

/// Loads a new value into a variable. Random bits give floats of very different sizes, so most
/// floats are made from small integers instead.
fn fresh(random: &mut Rng, kind: &str, name: &str) -> String {
    match (kind, random.u16(..1024)) {
        ("f16" | "f32" | "f64", at) if at % 3 > 0 => {
            format!("{name} = {kind}(load<i16>(input, own + {at})) / 37;")
        }
        (_, at) => format!("{name} = clean(load<{kind}>(input, own + {at}));"),
    }
}

/// Generates kernels that use every operation once. In every third kernel the values are uniform
/// across a work-group, so that the scalar unit computes them.
fn generate(random: &mut Rng) -> (String, Vec<Vec<String>>) {
    let (mut all, mut source, mut kernels) = (operations(), String::new(), Vec::new());
    random.shuffle(&mut all);
    for (nth, operations) in all.chunks(PER_KERNEL).enumerate() {
        let own = if nth % 3 == 2 { "group()" } else { "group() * items + item()" };
        source += &format!(
            "KERNEL k{nth}(const u32 *__restrict input, u64 *__restrict output, u32 *totals) {{\n"
        );
        source +=
            &format!("const u32 own = {own}; u64 *slot = output + group() * items + item();\n");
        for (kind, name) in
            TYPES.split(' ').flat_map(|kind| (0..3).map(move |n| (kind, format!("{kind}_{n}"))))
        {
            source += &format!("{kind} {}\n", fresh(random, kind, &name));
        }
        kernels.push(Vec::from_iter(operations.iter().map(|it| statement(random, *it))));
        source += &(kernels[nth].join("\n") + "\n}\n");
    }
    let names = Vec::from_iter((0..kernels.len()).map(|nth| format!("k{nth}"))).join(", ");
    (
        source + &format!("#ifndef __HIP__\nint main() {{ return run({{{names}}}); }}\n#endif\n"),
        kernels,
    )
}

/// The source file is named by its hash, so that a later run reuses the compiled output. It has the
/// flags in it, so that no test rewrites a file that another test's compiler is reading.
fn compile(mut clang: Command, source: &str, flags: &[&str]) -> PathBuf {
    let prelude = root().join("fixtures/generated/prelude.h");
    let source = format!("// {flags:?}\n#include \"{}\"\n{source}", prelude.display());
    let folder = root().join("target/generated");
    let path = folder.join(&blake3::hash(source.as_bytes()).to_hex()[..20]).with_extension("cpp");
    fs::create_dir_all(&folder).unwrap();
    fs::write(&path, source).unwrap();
    clang.args(["-std=c++17", "-w", "-fwrapv", "-ffp-contract=off", "-fno-strict-aliasing"]);
    make(&path, clang.args(flags).arg(&path))
}

fn results(lab: &Lab, program: &mut Command) -> Vec<u8> {
    Output::of(
        program
            .stdin(File::open(lab.path("input")).unwrap())
            .stdout(File::create(lab.path("output")).unwrap()),
    )
    .exits(0);
    fs::read(lab.path("output")).unwrap()
}

fn agree_with_the_host(target: Target, architecture: &str, wave_size: u32) {
    let lab = Lab::new(target);
    let clang = || match target {
        Target::Rocm7 => target.command(clang_of_rocm7()),
        _ => Command::new("clang++-19"),
    };
    let wave = format!("-DWAVE={wave_size}");
    lab.install("generated/run_module");
    for round in 0..rounds(1) {
        let random = &mut Rng::with_seed(
            u64::from_str_radix(&architecture[3..], 16).unwrap() + ((round as u64) << 16),
        );
        let (source, kernels) = generate(random);
        let edges = [0, 1, u32::MAX, 1 << 31, u32::MAX >> 1, 0x7f80_0000, 0x7c00_8001, 0x7ff0_0000];
        let words = (0..4096).flat_map(|_| {
            if random.u8(..8) == 0 { edges[random.usize(..8)] } else { random.u32(..) }
                .to_le_bytes()
        });
        fs::write(lab.path("input"), Vec::from_iter(words)).unwrap();
        let host =
            compile(Command::new("clang++-19"), &source, &["-O0", "-fexcess-precision=16", &wave]);
        let expected = results(&lab, &mut lab.tool(host));
        assert_eq!(expected.len(), kernels.len() * OUTPUT_BYTES);
        for level in ["-O0", "-O3"] {
            let device = format!("--offload-arch={architecture}");
            let mut clang = clang();
            // With 16-bit registers and no optimisation, LLVM 22 copies half of a 32-bit value.
            if level == "-O0" && architecture.starts_with("gfx11") {
                clang.args(["-Xclang", "-target-feature", "-Xclang", "-real-true16"]);
            }
            let module = compile(
                clang,
                &source,
                &[
                    "-xhip",
                    "-nogpuinc",
                    "-nogpulib",
                    "--offload-device-only",
                    "--no-gpu-bundle-output",
                    if wave_size == 64 { "-mwavefrontsize64" } else { "-mno-wavefrontsize64" },
                    &wave,
                    &device,
                    level,
                ],
            );
            let mut app = lab.program(lab.path("app"));
            app.env("LD_PRELOAD", lab.software_gpu()).env("HRR_SOFTGPU_ARCH", architecture);
            let found = results(
                &lab,
                app.arg(module).args((0..kernels.len()).map(|nth| format!("k{nth}"))),
            );
            assert_eq!(found.len(), expected.len());
            if let Some(at) =
                (0..found.len()).step_by(8).find(|at| found[*at..][..8] != expected[*at..][..8])
            {
                let (kernel, slot) = (at / OUTPUT_BYTES, at % OUTPUT_BYTES / 8);
                let [found, expected] = [found, expected]
                    .map(|all| u64::from_le_bytes(*all[at..].first_chunk().unwrap()));
                let statement =
                    kernels[kernel].get(slot / ITEMS).map_or("the atomics", String::as_str);
                panic!(
                    "{level}, round {round}, k{kernel}, work-item {}: {found:#x}, and {expected:#x} on the host, from {statement}",
                    slot % ITEMS
                );
            }
        }
    }
}

macro_rules! architectures {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            agree_with_the_host(Target::Rocm6, stringify!($name), 64);
        }
    )*};
}

architectures! { gfx900 gfx906 gfx908 gfx90a gfx942 }

/// Only ROCm 7's compiler and runtime know all of these.
mod newer_chips {
    use super::{Target, agree_with_the_host};

    macro_rules! chips {
        ($($name:ident: $chip:ident $wave_size:literal,)*) => {
            $(fn $name(target: Target) {
                agree_with_the_host(target, stringify!($chip), $wave_size);
            })*
            on!([rocm7]: $($name),*);
        };
    }

    chips! {
        gfx950: gfx950 64,
        gfx1100: gfx1100 32,
        gfx1100_wave64: gfx1100 64,
        gfx1151: gfx1151 32,
        gfx1201: gfx1201 32,
        gfx1201_wave64: gfx1201 64,
    }
}
