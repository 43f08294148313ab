//! Allocation, locking, and the copy engine.

use super::agent::{CPU, GPU, is_device_pool};
use super::{Answer, INVALID_ARGUMENT, SUCCESS, Status, status};
use crate::memory::{self, LOCKED, Owner, virtual_memory};
use crate::signal::{Engine, Signal};

static COPIES: Engine = Engine::new("softgpu-copy");

/// For a replay: call before the runtime starts. See [`memory::use_replay_arena`].
#[unsafe(no_mangle)]
extern "C" fn hrr_softgpu_prepare_replay() {
    memory::use_replay_arena();
}

/// For a replay: see [`memory::wish`].
#[unsafe(no_mangle)]
extern "C" fn hrr_softgpu_place_next(address: u64, len: u64) {
    memory::wish(address, len);
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_pool_allocate(pool: u64, len: u64, _: u32, answer: Answer) -> Status {
    let owner = if is_device_pool(pool) { Owner::Device } else { Owner::Host };
    if len == 0 { INVALID_ARGUMENT } else { answer.created(memory::allocate(len, owner)) }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_pool_free(address: u64) -> Status {
    status(address == 0 || memory::free(address))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_lock_to_pool(
    host: u64,
    len: u64,
    _agents: usize,
    _agent_count: i32,
    _pool: u64,
    _flags: u32,
    answer: Answer,
) -> Status {
    if host == 0 || len == 0 { INVALID_ARGUMENT } else { answer.give(memory::lock(host, len)) }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_unlock(host: u64) -> Status {
    memory::unlock(host);
    SUCCESS
}

/// The fields that every version of `hsa_amd_pointer_info_t` has.
#[repr(C)]
#[derive(Default)]
struct PointerInfo {
    size: u32,
    kind: u32,
    device: u64,
    host: u64,
    len: u64,
    user_data: u64,
    agent: u64,
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_pointer_info(address: u64, answer: Answer) -> Status {
    let region = memory::region_at(address).or_else(|| memory::region_at(address | LOCKED));
    let info = region.map_or_else(PointerInfo::default, |region| PointerInfo {
        kind: if matches!(region.owner, Owner::Locked(_)) { 2 } else { 1 },
        device: region.start,
        host: region.start & !LOCKED,
        len: region.len,
        agent: if matches!(region.owner, Owner::Device | Owner::Mapped) { GPU } else { CPU },
        ..PointerInfo::default()
    });
    answer.give(PointerInfo { size: size_of::<PointerInfo>() as u32, ..info })
}

#[unsafe(no_mangle)]
extern "C" fn hsa_memory_copy(to: u64, from: u64, len: usize) -> Status {
    // SAFETY: the runtime has checked both ranges, and device memory is host memory here.
    unsafe { std::ptr::copy((from & !LOCKED) as *const u8, (to & !LOCKED) as *mut u8, len) };
    SUCCESS
}

/// The signals that a copy waits for.
#[repr(transparent)]
struct Dependencies(*const &'static Signal);

impl Dependencies {
    fn then(
        self,
        count: u32,
        done: &'static Signal,
        copy: impl FnOnce() + Send + 'static,
    ) -> Status {
        // SAFETY: the runtime passes `count` signals.
        let signals: Vec<_> = (0..count as usize).map(|i| unsafe { *self.0.add(i) }).collect();
        COPIES.submit(
            move || signals.iter().all(|signal| signal.load() == 0),
            || {
                let started = crate::now();
                copy();
                done.complete(started);
            },
        );
        SUCCESS
    }
}

/// The second form's further arguments choose an engine, and there is only one.
macro_rules! linear_copy {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(
            to: u64,
            _to_agent: u64,
            from: u64,
            _from_agent: u64,
            len: usize,
            count: u32,
            after: Dependencies,
            done: &'static Signal,
        ) -> Status {
            after.then(count, done, move || _ = hsa_memory_copy(to, from, len))
        }
    )*};
}
linear_copy!(hsa_amd_memory_async_copy hsa_amd_memory_async_copy_on_engine);

#[repr(C)]
#[derive(Clone, Copy)]
struct Pitched {
    base: u64,
    pitch: u64,
    slice: u64,
}

impl Pitched {
    fn row(self, corner: [u32; 3], y: u32, z: u32) -> u64 {
        let [x0, y0, z0] = corner.map(u64::from);
        self.base + x0 + (y0 + u64::from(y)) * self.pitch + (z0 + u64::from(z)) * self.slice
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_async_copy_rect(
    &to: &Pitched,
    &to_corner: &[u32; 3],
    &from: &Pitched,
    &from_corner: &[u32; 3],
    &[width, height, depth]: &[u32; 3],
    _agent: u64,
    _direction: u32,
    count: u32,
    after: Dependencies,
    done: &'static Signal,
) -> Status {
    after.then(count, done, move || {
        for (y, z) in (0..depth).flat_map(|z| (0..height).map(move |y| (y, z))) {
            hsa_memory_copy(to.row(to_corner, y, z), from.row(from_corner, y, z), width as usize);
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_copy_engine_status(_to: u64, _from: u64, answer: Answer) -> Status {
    answer.give(0b11u32)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_address_reserve(answer: Answer, len: u64, hint: u64) -> Status {
    answer.created(virtual_memory::reserve(hint, len))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_address_free(start: u64) -> Status {
    status(virtual_memory::unreserve(start))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_handle_create(
    _pool: u64,
    len: u64,
    _kind: u32,
    _flags: u64,
    answer: Answer,
) -> Status {
    answer.created(virtual_memory::create(len))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_handle_release(handle: u64) -> Status {
    status(virtual_memory::release(handle))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_map(start: u64, len: u64, _offset: u64, handle: u64) -> Status {
    status(virtual_memory::map(start, len, handle))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_unmap(start: u64, len: u64) -> Status {
    status(virtual_memory::unmap(start, len))
}
