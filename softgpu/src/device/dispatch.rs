//! Runs one kernel dispatch.

use std::cell::Cell;

use super::grid::{Grid, KernelEntry};
use super::report::FaultReport;
use super::schedule::{self, GridBarrier};
use super::{loader, parallel};
use crate::base::architecture::{self, Family};
use crate::base::fault::Fault;
use crate::base::observer;
use crate::execute::{Code, InitialState};
use crate::memory::MemoryPort;

/// The start of `hsa_kernel_dispatch_packet_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Dispatch {
    _header: [u16; 2],
    group: [u16; 3],
    _reserved: u16,
    grid: [u32; 3],
    private_size: u32,
    shared_size: u32,
    descriptor: u64,
    arguments: u64,
}

pub const SHARED_CAPACITY: u32 = 64 << 10;

thread_local! {
    /// Each queue's own. The runtime keeps one queue for cooperative launches, and arms its barrier
    /// with a kernel before each.
    static BARRIER: Cell<GridBarrier> = Cell::default();
}

pub fn run(dispatch: &Dispatch, packet: u64, queue: u64, id: u64) -> Result<(), FaultReport> {
    let code_object =
        loader::code_object_at(dispatch.descriptor).ok_or(Fault::Launch("no such kernel"))?;
    let result = dispatch
        .entry(packet, queue, id)
        .map_err(FaultReport::from)
        .and_then(|entry| dispatch.run_groups(entry, &code_object.code));
    let kernel = || {
        let symbol =
            code_object.symbols.iter().find(|symbol| symbol.address == dispatch.descriptor);
        symbol.map(|symbol| symbol.name.trim_end_matches(".kd"))
    };
    if let Some(&listener) = observer::LISTENER.get() {
        let fault = if let Err(FaultReport { fault: Fault::Memory(at), .. }) = result {
            Some(at)
        } else {
            None
        };
        observer::report_dispatch(
            listener,
            kernel().unwrap_or_default(),
            &dispatch.argument_bytes(),
            fault,
        );
    }
    result.map_err(|report| FaultReport {
        kernel: kernel().map(|name| (name.into(), code_object.clone())),
        ..report
    })
}

impl Dispatch {
    /// As many as the descriptor says. Empty if they cannot be read.
    fn argument_bytes(&self) -> Vec<u8> {
        let (mut port, mut len) = (MemoryPort::default(), [0; 4]);
        let _ = port.read(self.descriptor + 8, &mut len);
        let mut bytes = vec![0; u32::from_le_bytes(len).min(1 << 16) as usize];
        port.read(self.arguments, &mut bytes).map_or(Vec::new(), |()| bytes)
    }

    fn entry(&self, packet: u64, queue: u64, id: u64) -> Result<KernelEntry, Fault> {
        let mut descriptor = [0; 64];
        MemoryPort::default().read(self.descriptor, &mut descriptor)?;
        let word = |at: usize| u32::from_le_bytes(descriptor.as_chunks().0[at / 4]);
        let pair = |value: u64| vec![value as u32, (value >> 32) as u32];
        // Each wave's scratch memory starts at 0. Its descriptor interleaves the lanes.
        let scratch = vec![0, 1 << 31, u32::MAX, 1 << 23 | 3 << 21];
        let offered = [
            scratch,
            pair(packet),
            pair(queue),
            pair(self.arguments),
            pair(id),
            pair(0),
            vec![self.private_size],
        ];
        let wanted = offered.into_iter().enumerate().filter(|(bit, _)| word(56) >> bit & 1 == 1);
        let mut user_registers: Vec<u32> = wanted.flat_map(|(_, values)| values).collect();
        let (mode, resources) = (word(48) >> 12 & 0xff, word(52));
        if mode & 15 != 0 {
            return Err(Fault::Launch("the kernel rounds other than to nearest"));
        }
        let mut pc = self.descriptor.wrapping_add(u64::from(word(20)) << 32 | u64::from(word(16)));
        // Its first arguments may come in registers. The code then starts after a stub for older firmware.
        let (preloaded, skipped) = (word(56) >> 16 & 0x7f, word(56) >> 23);
        if preloaded > 0 && architecture::TARGET.family >= Family::Gfx90a {
            let mut bytes = vec![0; preloaded as usize * 4];
            MemoryPort::default().read(self.arguments + u64::from(skipped) * 4, &mut bytes)?;
            user_registers.extend(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes));
            pc += 256;
        }
        user_registers.resize((resources >> 1 & 31) as usize, 0);
        Ok(KernelEntry { start: InitialState { pc, mode }, user_registers, resources })
    }

    fn run_groups(&self, entry: KernelEntry, code: &Code) -> Result<(), FaultReport> {
        let items: u64 = self.group.into_iter().map(u64::from).product();
        if !(1..=1024).contains(&items) || self.shared_size > SHARED_CAPACITY {
            return Err(Fault::Launch("the work-group is empty or too large").into());
        }
        let (grid, mut barrier) = (
            Grid::new(code, entry, self.grid, self.group.map(u32::from), self.shared_size),
            BARRIER.get(),
        );
        let done = if barrier.is_initialised() || observer::LISTENER.get().is_some() {
            0
        } else {
            parallel::run(&grid)?
        };
        schedule::run(&grid, done..grid.groups, &mut barrier)?;
        BARRIER.set(barrier);
        Ok(())
    }
}
