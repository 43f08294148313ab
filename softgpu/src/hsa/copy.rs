//! The copy engine.

use super::{INVALID_ALLOCATION, INVALID_ARGUMENT, InArray, Out, SUCCESS, Status};
use crate::base::mistake::Mistakes;
use crate::base::sys;
use crate::device::findings;
use crate::device::signal::{JobThread, Signal};
use crate::memory::unwritten::UNWRITTEN;
use crate::memory::{LOCKED, device_view, pause, region_at};

static COPIES: JobThread = JobThread::new("softgpu-copy");

/// # Safety
/// Both ranges must be valid memory of a device or of the host.
unsafe fn copy(to: u64, from: u64, len: u64) {
    let mut found = Mistakes::default();
    UNWRITTEN.lock().copy(to, from..from + len, &mut found);
    findings::report_mistakes(found);
    // SAFETY: the caller vouches for both ranges, and device memory is host memory here.
    unsafe {
        std::ptr::copy(
            device_view(from, len) as *const u8,
            device_view(to, len) as *mut u8,
            len as usize,
        )
    };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_memory_copy(to: u64, from: u64, len: u64) -> Status {
    // SAFETY: the runtime keeps both ranges valid until the copy completes.
    pause::pausable(|| unsafe { copy(to, from, len) });
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_fill(to: u64, word: u32, count: u64) -> Status {
    if to == 0 || !to.is_multiple_of(4) {
        return INVALID_ARGUMENT;
    }
    let len = count.saturating_mul(4);
    let region = region_at(to).or_else(|| region_at(to | LOCKED));
    if len > region.map_or(0, |it| (it.end() & !LOCKED) - (to & !LOCKED)) {
        return INVALID_ALLOCATION;
    }
    pause::pausable(|| {
        UNWRITTEN.lock().set(to..to + len, false);
        // SAFETY: the words are aligned, and lie in one allocation.
        unsafe { std::slice::from_raw_parts_mut(device_view(to, len) as *mut u32, count as usize) }
            .fill(word);
    });
    SUCCESS
}

/// The signals that a copy waits for.
#[repr(transparent)]
struct Dependencies(InArray<&'static Signal>);

impl Dependencies {
    fn then(
        self,
        count: u32,
        done: &'static Signal,
        copy: impl FnOnce() + Send + 'static,
    ) -> Status {
        let signals = self.0.to_vec(count as usize);
        COPIES.submit(
            move || signals.iter().all(|signal| signal.load() == 0),
            || {
                let started = sys::now();
                pause::pausable(copy);
                done.complete(started);
            },
        );
        SUCCESS
    }
}

/// Defines both linear copies. The further arguments of `_on_engine` choose an engine, and are
/// ignored because there is only one.
macro_rules! linear_copy {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            to: u64,
            _to_agent: u64,
            from: u64,
            _from_agent: u64,
            len: u64,
            count: u32,
            after: Dependencies,
            done: &'static Signal,
        ) -> Status {
            // SAFETY: the runtime keeps both ranges valid until the copy completes.
            after.then(count, done, move || unsafe { copy(to, from, len) })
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
unsafe extern "C" fn hsa_amd_memory_async_copy_rect(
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
            // SAFETY: the runtime keeps both ranges valid until the copy completes.
            unsafe { copy(to.row(to_corner, y, z), from.row(from_corner, y, z), width.into()) };
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_copy_engine_status(_to: u64, _from: u64, out: Out) -> Status {
    out.write(0b11u32)
}

/// Answers with an empty mask, which means that no engine is preferred.
#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_get_preferred_copy_engine(_to: u64, _from: u64, out: Out) -> Status {
    out.write(0u32)
}

/// Every copy gets its timestamps, whether or not they are asked for.
#[unsafe(no_mangle)]
extern "C" fn hsa_amd_profiling_async_copy_enable() -> Status {
    SUCCESS
}
