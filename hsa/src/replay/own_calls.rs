//! The calls that a replay makes on its own account, in terms of HSA.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;

use hrr_api::OwnCall::{self, *};
use hrr_api::{Agent, CALLING_THREAD, NOT_READY};

use super::Replay;
use crate::library::Function::*;
use crate::library::{ERROR, SUCCESS};

const TICKS_PER_SECOND: u64 = 3;

fn status(is_ready: bool) -> i32 {
    if is_ready { SUCCESS } else { NOT_READY }
}

/// Stores a call's result, and returns its status.
///
/// # Safety
/// `place` must have room for the value.
unsafe fn store<T>(place: u64, value: Option<T>) -> i32 {
    // SAFETY: the caller's promise.
    value.map(|it| unsafe { (place as *mut T).write(it) }).map_or(ERROR, |()| SUCCESS)
}

impl Replay {
    /// Makes a call if it concerns HSA, and returns its status. `None` means that it is for the runtime
    /// above HSA, or that there is no such call.
    ///
    /// # Safety
    /// `words` must be valid arguments for the call, in the order that [`OwnCall`] shows.
    pub unsafe fn own(&'static self, call: OwnCall, words: &[u64]) -> Option<i32> {
        let words = std::array::from_fn(|at| *words.get(at).unwrap_or(&0));
        // SAFETY: the caller's promise.
        unsafe {
            self.on_streams(call, words)
                .or_else(|| self.on_memory(call, words))
                .or_else(|| self.is_alone.then(|| self.on_devices(call, words))?)
        }
    }

    /// # Safety
    /// As for [`Self::own`].
    unsafe fn on_streams(&'static self, call: OwnCall, [a, b, c, ..]: [u64; 5]) -> Option<i32> {
        let is_ours = |stream| {
            self.is_alone
                || stream >= CALLING_THREAD
                || self.known.lock().queues.contains_key(&stream)
        };
        let recorded = |event| self.known.lock().events.get(&event).cloned();
        Some(match call {
            QueryStream if is_ours(a) => status(self.is_idle(a)),
            IsCapturing if is_ours(a) => SUCCESS,
            SynchronizeStream if is_ours(a) => {
                self.wait_for_streams(Some(a));
                SUCCESS
            }
            SynchronizeDevice => {
                self.wait_for_streams(None);
                self.is_alone.then_some(SUCCESS)?
            }
            AddCallback if is_ours(a) => {
                // SAFETY: the argument is a stream's callback.
                let function =
                    unsafe { std::mem::transmute::<u64, extern "C" fn(u64, i32, u64)>(b) };
                self.after_last(a, Box::new(move || function(a, SUCCESS, c)));
                SUCCESS
            }
            RecordEvent if is_ours(b) => {
                self.known.lock().queues.get(&b)?;
                // SAFETY: the arguments are a live queue and a flag.
                unsafe { self.hsa.call(hsa_amd_profiling_set_profiler_enabled, &[b, 1]) };
                let last = self.last_of(b);
                self.known.lock().events.insert(a, last);
                SUCCESS
            }
            RecordEvent | DestroyEvent => {
                self.known.lock().events.remove(&a);
                self.is_alone.then_some(SUCCESS)?
            }
            QueryEvent => status(recorded(a)?.is_none_or(|piece| self.is_done(&piece))),
            // The events stand around one dispatch, whose own time the device has taken.
            ElapsedTime => {
                let (piece, mut ticks) = (recorded(c)??, [0u64; 2]);
                let rate = self.hsa.get(hsa_system_get_info, &[TICKS_PER_SECOND]);
                let words = [piece.agent.load(Relaxed), piece.signal, &raw mut ticks as u64];
                // SAFETY: the runtime stores two numbers, and the caller has room for a float.
                unsafe {
                    let is_timed =
                        self.hsa.call(hsa_amd_profiling_get_dispatch_time, &words) == SUCCESS;
                    let time = |rate| ticks[1].saturating_sub(ticks[0]) as f32 * 1e3 / rate as f32;
                    store(a, rate.filter(|_| is_timed).map(time))
                }
            }
            _ => return None,
        })
    }

    /// # Safety
    /// As for [`Self::own`].
    unsafe fn on_memory(&self, call: OwnCall, [a, b, c, ..]: [u64; 5]) -> Option<i32> {
        let is_ours = |address| self.is_alone || self.known.lock().memory.at(address).is_some();
        // SAFETY: the caller vouches for the ranges, and the last bytes of a fill come from `word`.
        Some(unsafe {
            match call {
                Upload if is_ours(a) => self.hsa.call(hsa_memory_copy, &[a, b, c]),
                Download if is_ours(b) => self.hsa.call(hsa_memory_copy, &[a, b, c]),
                // The runtime fills only whole, aligned words.
                Fill | FillAsync if is_ours(a) => {
                    let (word, head) = ([b as u8; 4], c.min(a.wrapping_neg() % 4));
                    let (words, tail) = ((c - head) / 4, (c - head) % 4);
                    let ends = [(a, head), (a + c - tail, tail)].into_iter().filter(|it| it.1 > 0);
                    let ends = ends.map(|(at, len)| {
                        self.hsa.call(hsa_memory_copy, &[at, word.as_ptr() as u64, len])
                    });
                    let middle = [a + head, u32::from_le_bytes(word).into(), words];
                    let middle = (words > 0).then(|| self.hsa.call(hsa_amd_memory_fill, &middle));
                    ends.chain(middle).max().unwrap_or(SUCCESS)
                }
                _ => return None,
            }
        })
    }

    /// # Safety
    /// As for [`Self::own`].
    unsafe fn on_devices(&self, call: OwnCall, [a, b, c, d, _]: [u64; 5]) -> Option<i32> {
        const PINNED: u64 = 1;
        let (hsa, topology, known) = (&self.hsa, &self.topology, &mut *self.known.lock());
        // SAFETY: the caller vouches for the places of the results, and for the structs.
        Some(unsafe {
            match call {
                Init | DestroyStream | ExchangeCaptureMode => SUCCESS,
                RuntimeVersion => store(a, Some(hsa.version())),
                DeviceCount => store(a, Some(topology.gpus().len() as i32)),
                DeviceMemory => store(a, Some(topology.memory(hsa, b as u16))),
                DeviceName => {
                    let name = topology.name(hsa, c as u16);
                    (a as *mut u8).copy_from(name.as_ptr(), name.len().min(b as usize));
                    SUCCESS
                }
                CurrentDevice | CurrentScope => store(a, Some(i32::from(known.device))),
                SelectDevice | SelectScope => {
                    known.device = a as u16;
                    SUCCESS
                }
                CreateStream => store(a, Some(CALLING_THREAD)),
                CreateEvent => {
                    known.last_event += 1;
                    store(a, Some(known.last_event))
                }
                Allocate => store(
                    a,
                    hsa.get(
                        hsa_amd_memory_pool_allocate,
                        &[topology.main_pool(known.device), b, 0],
                    ),
                ),
                Free => hsa.call(hsa_amd_memory_pool_free, &[a]),
                ReserveAddresses => hsa.call(hsa_amd_vmem_address_reserve, &[a, b, d, 0]),
                FreeAddresses => hsa.call(hsa_amd_vmem_address_free, &[a, b]),
                CreateBacking => hsa.call(
                    hsa_amd_vmem_handle_create,
                    &[topology.main_pool(known.device), b, PINNED, 0, a],
                ),
                ReleaseBacking => hsa.call(hsa_amd_vmem_handle_release, &[a]),
                Map => hsa.call(hsa_amd_vmem_map, &[a, b, c, d, 0]),
                Unmap => hsa.call(hsa_amd_vmem_unmap, &[a, b]),
                SetAccess => {
                    let [_, device, rights] = (c as *const [u32; 3]).read();
                    let grant = [rights.into(), topology.agent(Agent::Gpu(device as u16))];
                    hsa.call(hsa_amd_vmem_set_access, &[a, b, grant.as_ptr() as u64, 1])
                }
                _ => return None,
            }
        })
    }
}
