//! Runs one kernel dispatch: sets up each work-group's waves as hardware does.
//!
//! Work-groups run one after another in order of their ids, so a run is repeatable. Those of a
//! cooperative launch take turns, in that order.

use crate::observer;
use std::cell::Cell;

use crate::fault::{Fault, Report};
use crate::isa::{Code, LANES};
use crate::loader;
use crate::memory::Port;
use crate::schedule::{self, GridBarrier, Resident};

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

/// What a wave's first instruction expects.
struct Entry {
    pc: u64,
    user_registers: Vec<u32>,
    /// `COMPUTE_PGM_RSRC2`, which says what follows the user registers.
    resources: u32,
}

pub const SHARED_CAPACITY: u32 = 64 << 10;

/// More work-groups than the runtime lets a cooperative launch have.
const MOST_RESIDENT: u64 = 1024;

thread_local! {
    /// Each queue's own. The runtime keeps one queue for cooperative launches, and arms its barrier
    /// with a kernel before each.
    static BARRIER: Cell<GridBarrier> = Cell::default();
}

pub fn run(dispatch: &Dispatch, packet: u64, queue: u64, id: u64) -> Result<(), Report> {
    let image = loader::image_at(dispatch.descriptor).ok_or(Fault::Launch("no such kernel"))?;
    let result = dispatch
        .entry(packet, queue, id)
        .map_err(Report::from)
        .and_then(|entry| dispatch.run_groups(&entry, &image.code));
    let kernel = || {
        let symbol = image.symbols.iter().find(|symbol| symbol.address == dispatch.descriptor);
        symbol.map(|symbol| symbol.name.trim_end_matches(".kd"))
    };
    if let Some(&listener) = observer::LISTENER.get() {
        let fault =
            if let Err(Report { fault: Fault::Memory(at), .. }) = result { Some(at) } else { None };
        observer::tell(listener, kernel().unwrap_or_default(), &dispatch.argument_bytes(), fault);
    }
    result.map_err(|report| Report { kernel: kernel().map(String::from), ..report })
}

impl Dispatch {
    /// As many as the descriptor says. Empty if they cannot be read.
    fn argument_bytes(&self) -> Vec<u8> {
        let (mut port, mut len) = (Port::default(), [0; 4]);
        let _ = port.read(self.descriptor + 8, &mut len);
        let mut bytes = vec![0; u32::from_le_bytes(len).min(1 << 16) as usize];
        port.read(self.arguments, &mut bytes).map_or(Vec::new(), |()| bytes)
    }

    fn entry(&self, packet: u64, queue: u64, id: u64) -> Result<Entry, Fault> {
        let mut descriptor = [0; 64];
        Port::default().read(self.descriptor, &mut descriptor)?;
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
        let resources = word(52);
        user_registers.resize((resources >> 1 & 31) as usize, 0);
        let offset = u64::from(word(20)) << 32 | u64::from(word(16));
        Ok(Entry { pc: self.descriptor.wrapping_add(offset), user_registers, resources })
    }

    fn run_groups(&self, entry: &Entry, code: &Code) -> Result<(), Report> {
        let full = self.group.map(u32::from);
        let items: u64 = self.group.into_iter().map(u64::from).product();
        if !(1..=1024).contains(&items) || self.shared_size > SHARED_CAPACITY {
            return Err(Fault::Launch("the work-group is empty or too large").into());
        }
        let count: [u32; 3] = std::array::from_fn(|d| self.grid[d].div_ceil(full[d]));
        let mut barrier = BARRIER.get();
        let groups = count.into_iter().map(u64::from).fold(1, u64::saturating_mul);
        let together = if barrier.is_armed() { groups.min(MOST_RESIDENT) } else { 1 };
        let mut residents: Vec<_> =
            (0..together).map(|_| Resident::new(self.shared_size)).collect();
        let mut admitted = 0;
        for z in 0..count[2] {
            for y in 0..count[1] {
                for x in 0..count[0] {
                    let id = [x, y, z];
                    let size = std::array::from_fn(|d| full[d].min(self.grid[d] - id[d] * full[d]));
                    start_waves(&mut residents[admitted], entry, id, size);
                    admitted += 1;
                    if admitted == residents.len() {
                        schedule::run(&mut residents, code, &mut barrier)?;
                        admitted = 0;
                    }
                }
            }
        }
        schedule::run(&mut residents, code, &mut barrier)?;
        BARRIER.set(barrier);
        Ok(())
    }
}

fn start_waves(resident: &mut Resident, entry: &Entry, id: [u32; 3], size: [u32; 3]) {
    let items = size.iter().product::<u32>() as usize;
    let waves = resident.admit(items.div_ceil(LANES));
    let wave_count = waves.len() as u32;
    let mut item = [0; 3];
    for (index, wave) in waves.iter_mut().enumerate() {
        let enabled = |bit: usize| entry.resources >> bit & 1 == 1;
        let ids = (0..3).filter(|d| enabled(7 + d)).map(|d| id[d]);
        let info = enabled(10).then_some(u32::from(index == 0) << 31 | wave_count);
        let scratch_offset = enabled(0).then_some(0);
        let scalars = entry.user_registers.iter().copied().chain(ids).chain(info);
        // gfx90a packs the three work-item ids into one register.
        let item_ids = std::array::from_fn(|_| {
            let packed = item[0] | item[1] << 10 | item[2] << 20;
            for d in 0..3 {
                item[d] += 1;
                if item[d] < size[d] {
                    break;
                }
                item[d] = 0;
            }
            packed
        });
        let lanes = (items - index * LANES).min(LANES);
        wave.start(entry.pc, scalars.chain(scratch_offset), item_ids, lanes);
    }
}
