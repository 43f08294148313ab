//! Runs one kernel dispatch.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::descriptor::KernelDescriptor;
use super::findings::{self, Ended};
use super::grid::{Geometry, Grid, KernelEntry};
use super::hang::HangWatch;
use super::loader::CodeObject;
use super::report::{FaultReport, instruction};
use super::schedule::{self, GridBarrier};
use super::{loader, parallel};
use crate::base::architecture::TARGET;
use crate::base::fault::{Fault, LaunchError};
use crate::base::observer;
use crate::execute::{InitialState, sanitizer, take_origin};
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

thread_local! {
    /// The grid barrier of this thread's queue. The runtime keeps one queue for cooperative
    /// launches, and initialises its barrier with a kernel before each launch.
    static BARRIER: Cell<GridBarrier> = Cell::default();
}

/// The runtime's own kernels, which only copy and fill, have names that start with this.
const RUNTIME_KERNELS: &str = "__amd_rocclr";

pub fn run(dispatch: &Dispatch, packet: u64, queue: u64, id: u64) -> Result<(), FaultReport> {
    static STARTED: AtomicU32 = AtomicU32::new(0);
    let code_object = loader::code_object_at(dispatch.descriptor)
        .ok_or(Fault::Launch(LaunchError::NoSuchKernel))?;
    let kernel = || {
        let symbol =
            code_object.symbols.iter().find(|symbol| symbol.address == dispatch.descriptor);
        symbol.map(|symbol| symbol.name.trim_end_matches(".kd"))
    };
    let geometry = dispatch.geometry();
    let run =
        || dispatch.run_groups(dispatch.entry(packet, queue, id)?, geometry.clone()?, &code_object);
    let result = if sanitizer::is_on() {
        let (number, kernel) = (STARTED.fetch_add(1, Relaxed), kernel().unwrap_or_default());
        let (result, seen) = sanitizer::watch(number, kernel.starts_with(RUNTIME_KERNELS), run);
        if let Some(&listener) = observer::LISTENER.get() {
            let fault = match result {
                Err(FaultReport { fault: Fault::Memory(at), .. }) => Some(at),
                _ => None,
            };
            let (arguments, code_object) = (&dispatch.argument_bytes(), code_object.clone());
            let ended =
                Ended { number, kernel, arguments, code_object, geometry: geometry.ok(), fault };
            findings::report_dispatch(listener, ended, seen);
        }
        result
    } else {
        run()
    };
    if let Some((listener, pc)) = observer::FLOAT_LISTENER.get().zip(take_origin()) {
        let text = instruction(&code_object, pc);
        listener(text.as_ptr() as u64, text.len() as u64);
    }
    result.map_err(|report| FaultReport {
        kernel: kernel().map(|name| (name.into(), code_object.clone())),
        ..report
    })
}

impl Dispatch {
    /// The kernel's arguments, as many bytes as its descriptor says. Empty if they cannot be read.
    fn argument_bytes(&self) -> Vec<u8> {
        let len = KernelDescriptor::read(self.descriptor).map_or(0, |it| it.kernarg_size());
        let mut bytes = vec![0; len.min(1 << 16) as usize];
        MemoryPort::default().read(self.arguments, &mut bytes).map_or(Vec::new(), |()| bytes)
    }

    fn entry(&self, packet: u64, queue: u64, id: u64) -> Result<KernelEntry, Fault> {
        let descriptor = KernelDescriptor::read(self.descriptor)?;
        let mode = descriptor.float_mode();
        if mode & 15 != 0 {
            return Err(Fault::Launch(LaunchError::Rounding));
        }
        let pair = |value: u64| vec![value as u32, (value >> 32) as u32];
        // Each wave's scratch memory starts at 0, and its buffer descriptor interleaves the lanes.
        let scratch = vec![0, 1 << 31, u32::MAX, 1 << 23 | 3 << 21];
        let flat_scratch = pair(0);
        let values = [
            scratch,
            pair(packet),
            pair(queue),
            pair(self.arguments),
            pair(id),
            flat_scratch,
            vec![self.private_size],
        ];
        let wanted =
            values.into_iter().enumerate().filter(|(nth, _)| descriptor.wants_user_value(*nth));
        let mut user_sgprs: Vec<u32> = wanted.flat_map(|(_, words)| words).collect();
        let mut pc = self.descriptor.wrapping_add(descriptor.entry_offset());
        let (first, count) = descriptor.kernarg_preload();
        if count > 0 && TARGET.architecture.has_kernarg_preload {
            let mut words = vec![0u32; count];
            MemoryPort::default()
                .read(self.arguments + first * 4, bytemuck::cast_slice_mut(&mut words))?;
            user_sgprs.extend(words);
            // The code starts with a stub that loads those arguments on older firmware.
            pc += 256;
        }
        user_sgprs.resize(descriptor.user_sgpr_count(), 0);
        let wave_size = descriptor.wave_size(TARGET.architecture);
        Ok(KernelEntry { start: InitialState { pc, mode, wave_size }, user_sgprs, descriptor })
    }

    fn geometry(&self) -> Result<Geometry, Fault> {
        let items: u64 = self.group.into_iter().map(u64::from).product();
        if !(1..=1024).contains(&items) || self.shared_size > TARGET.architecture.shared_capacity {
            return Err(Fault::Launch(LaunchError::GroupSize));
        }
        Ok(Geometry::new(self.grid, self.group.map(u32::from)))
    }

    fn run_groups(
        &self,
        entry: KernelEntry,
        geometry: Geometry,
        object: &CodeObject,
    ) -> Result<(), FaultReport> {
        let (grid, mut barrier) =
            (Grid::new(&object.code, entry, geometry, self.shared_size), BARRIER.get());
        let hang = HangWatch::new(object);
        let is_in_order =
            barrier.is_initialised() || sanitizer::is_on() || observer::is_watching_floats();
        let done = if is_in_order { 0 } else { parallel::run(&grid)? };
        schedule::run(&grid, done..geometry.groups, &mut barrier, hang)
            .map(|()| BARRIER.set(barrier))
    }
}
