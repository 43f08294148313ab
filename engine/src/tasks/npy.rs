//! `hrr dump --save`: replays up to a call, and writes a buffer in NumPy's format.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use hrr_analysis::MemoryState;
use hrr_playback::{Area, Settings, Snapshots};

use crate::args::{Device, Machine};
use crate::destination::write_whole;
use crate::output::say;
use crate::set::Set;
use crate::{extract, passes, replay};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Element {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    Bf16,
    F32,
    F64,
}

#[derive(clap::Args)]
pub struct Save {
    /// A buffer's number, or a name such as "block 7", or a variable's
    #[arg(long, value_name = "BUFFER", requires_all = ["at", "output"], conflicts_with_all = ["calls", "function", "stream", "kernel", "json"])]
    pub save: Option<String>,
    /// As it is once this call's work has ended
    #[arg(long, value_name = "CALL", requires = "save", value_parser = clap::value_parser!(u64).range(1..1 << 62))]
    at: Option<u64>,
    /// The .npy file to write
    #[arg(short, long, value_name = "FILE", requires = "save")]
    output: Option<PathBuf>,
    /// Replace it if it exists
    #[arg(long, requires = "save")]
    force: bool,
    /// The type of its elements; bf16 is widened to f32
    #[arg(long, default_value = "u8", ignore_case = true)]
    dtype: Element,
    /// Such as 64,128 [default: all of it, flat]
    #[arg(long, value_delimiter = ',', requires = "save")]
    shape: Vec<u64>,
    #[command(flatten)]
    device: Device,
    #[command(flatten)]
    machine: Machine,
}

impl Element {
    /// NumPy's letter, and the bytes of one in memory.
    fn form(self) -> (char, u64) {
        use Element::*;
        match self {
            U8 => ('u', 1),
            I8 => ('i', 1),
            U16 => ('u', 2),
            I16 => ('i', 2),
            U32 => ('u', 4),
            I32 => ('i', 4),
            U64 => ('u', 8),
            I64 => ('i', 8),
            F16 | Bf16 => ('f', 2),
            F32 => ('f', 4),
            F64 => ('f', 8),
        }
    }
}

fn header(element: Element, shape: &[u64]) -> Vec<u8> {
    let (letter, width) = if element == Element::Bf16 { Element::F32 } else { element }.form();
    let shape: String = shape.iter().map(|len| format!("{len},")).collect();
    let text =
        format!("{{'descr': '<{letter}{width}', 'fortran_order': False, 'shape': ({shape}), }}");
    let len = (text.len() + 11).next_multiple_of(64) - 10;
    [
        b"\x93NUMPY\x01\x00",
        &(len as u16).to_le_bytes()[..],
        format!("{text:<0$}\n", len - 1).as_bytes(),
    ]
    .concat()
}

pub fn save(trace: &Path, name: &str, args: &Save) -> anyhow::Result<u8> {
    let (set, (at, output)) =
        (Set::open_one(trace)?, args.at.zip(args.output.as_ref()).expect("clap requires them"));
    let member = &set.members[0];
    extract::require_call(&member.trace, at)?;
    let scene = MemoryState::after(&member.trace, at)?;
    let (buffer, symbol) = scene
        .named(name.trim())
        .with_context(|| format!("there is no {name} at call {at}; `hrr dump` shows the names"))?;
    if let Some(freed) = buffer.freed_by {
        bail!("call {freed} freed {}; give an earlier call", buffer.allocation);
    }
    let width = args.dtype.form().1;
    let shape = if args.shape.is_empty() { &[buffer.size / width][..] } else { &args.shape };
    let len = shape
        .iter()
        .try_fold(width, |len, it| len.checked_mul(*it))
        .filter(|len| *len <= buffer.size && shape.len() <= 32);
    let len = len.with_context(|| {
        format!(
            "{} has {} bytes, and the shape needs more; give a smaller one",
            buffer.allocation, buffer.size
        )
    })?;
    write_whole(output, args.force, |file| {
        let areas =
            vec![Area { start: symbol.unwrap_or(buffer.start), len, is_symbol: symbol.is_some() }];
        let snapshots = Some(Snapshots { after: vec![at], areas, follow_pointers: false });
        let pass = passes::alone(
            member,
            Settings {
                snapshots,
                stop_after: Some(at),
                ..replay::plain_settings(&member.trace, &args.machine, args.device)?
            },
        )?;
        let Some(saved) = pass.saved(at).next() else {
            bail!(
                "the replay did not get to {} at call {at}; `hrr replay` says why",
                buffer.allocation
            )
        };
        extract::warn_of_doubts(&pass);
        let mut out = std::io::BufWriter::new(file);
        out.write_all(&header(args.dtype, shape))?;
        match args.dtype {
            Element::Bf16 => saved
                .bytes
                .chunks(2)
                .try_for_each(|high| out.write_all(&[0, 0, high[0], high[1]]))?,
            _ => out.write_all(saved.bytes)?,
        }
        Ok(out.flush()?)
    })?;
    say!(
        "saved {len} bytes of {}, as a replay has them after call {at}, in {}",
        buffer.allocation,
        output.display()
    );
    Ok(0)
}
