//! Reads a trace in all the ways that the commands which need no GPU do.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;

use hrr_analysis::{CallFormatter, MemoryState, Summary};
use hrr_api::Audit;
use hrr_format::{Error, Omissions, Trace};
use rustix::fs::{MemfdFlags, memfd_create};

fn u32_at(bytes: &[u8], at: usize) -> usize {
    u32::from_le_bytes(*bytes[at..].first_chunk().expect("the caller has checked")) as usize
}

/// Writes the checksum of the range `of` at offset `at`, unless the range is out of bounds.
fn put_checksum(bytes: &mut [u8], of: std::ops::Range<usize>, at: usize) {
    if let Some(checksum) = bytes.get(of).map(crc32fast::hash) {
        bytes[at..][..4].copy_from_slice(&checksum.to_le_bytes());
    }
}

/// Recomputes the checksums of the segments and the cells. Otherwise they would reject nearly every
/// mutation before it reached the code behind them.
fn repair(bytes: &mut [u8]) {
    const CELLS: usize = 3;
    let mut at = 16;
    while at + 24 <= bytes.len() {
        let (body, capacity) = (at + 24, u32_at(bytes, at + 8));
        put_checksum(bytes, at..at + 12, at + 12);
        put_checksum(bytes, body..body + u32_at(bytes, at + 16), at + 20);
        if u32_at(bytes, at) == CELLS {
            let cells = bytes[body..].as_chunks_mut::<8>().0.iter_mut().take(capacity / 8);
            for cell in cells.filter(|cell| **cell != [0; 8]) {
                let checksum = crc32fast::hash(&cell[..6]).to_le_bytes();
                cell[6..].copy_from_slice(&checksum[..2]);
            }
        }
        at = body + capacity;
    }
}

fn in_memory(bytes: &[u8]) -> File {
    let mut file = File::from(memfd_create("trace", MemfdFlags::CLOEXEC).expect("there is memory"));
    file.write_all(bytes).expect("there is memory");
    file
}

fn read(file: &File) -> Result<Trace, Error> {
    let trace = Trace::open(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref())?;
    trace.examine()?;
    if !trace.is_cut_short() {
        let _ = trace.check_unused();
    }
    let (mut formatter, mut audit, mut last) = (CallFormatter::new(&trace), Audit::new(&trace), 0);
    for call in trace.calls() {
        let call = call?;
        let _ =
            (audit.check(&call), formatter.format(&call).to_string(), formatter.source(&call, 1));
        last = call.number;
    }
    let _ = (Summary::of(&trace), Summary::census(&trace));
    MemoryState::at(&trace, last)
        .map(|memory| (memory.suspects(), memory.locate(0x7f00_0000_0000, Some((last / 2, 8)))))?;
    hrr_analysis::check(&trace, Default::default(), true)?;
    hrr_analysis::diff([&trace; 2])?;
    hrr_analysis::timeline(&trace, &Default::default(), drop)?;
    hrr_analysis::last_writers(&trace, &[(last, 1)].into())?;
    let slice = hrr_analysis::Slice::of(&trace, last / 2, last)?;
    slice.areas(&Vec::from_iter(slice.with_dependencies(slice.sources(last, 2))));
    hrr_analysis::WindowCut::of(&trace)?;
    let _ = hrr_analysis::write_cpp(&trace, &mut std::io::sink());
    Ok(trace)
}

/// Reads the bytes as a trace, after repairing its checksums. Returns whether all its calls could
/// be read.
pub fn trace(bytes: &[u8]) -> bool {
    let mut bytes = bytes.to_vec();
    repair(&mut bytes);
    let Ok(trace) = read(&in_memory(&bytes)) else { return false };
    // Only one input in 16 is packed, because packing starts threads and takes longer than the
    // rest.
    if !trace.is_packed() && crc32fast::hash(&bytes).is_multiple_of(16) {
        let _ = hrr_format::pack(&trace, &Omissions::default(), &in_memory(&[]));
    }
    true
}
