//! Calls into the runtime.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::path::Path;

use foldhash::HashMap;
use hrr_api::Abi;
use hrr_api::layout::{FLOAT_REGISTERS, Frame, REGISTERS, STACK_WORDS, frame_of};
use hrr_format::{Device, Platform};

use crate::runtime::loader::{Library, LoadError, load_runtime};
use crate::sys::address_of;

/// A call that replay makes on its own account: AMD's name and NVIDIA's.
pub type Own = [&'static str; 2];

pub const SYNCHRONIZE_DEVICE: Own = ["hipDeviceSynchronize", "cuCtxSynchronize"];
pub const SYNCHRONIZE_STREAM: Own = ["hipStreamSynchronize", "cuStreamSynchronize"];

pub const QUERY_STREAM: Own = ["hipStreamQuery", "cuStreamQuery"];

const NOT_SUPPORTED: i32 = 801;

pub fn invoke(function: usize, frame: &Frame) -> u64 {
    #[repr(C)]
    struct Stack([u64; STACK_WORDS]);
    type Any = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, f64, f64, Stack) -> u64;
    // No call has more floats than these.
    let [x, y] =
        std::array::from_fn(|n| f64::from_le_bytes(frame[frame.len() - FLOAT_REGISTERS + n]));
    let [a, b, c, d, e, f] = std::array::from_fn(|n| u64::from_le_bytes(frame[n]));
    let stack = Stack(std::array::from_fn(|n| u64::from_le_bytes(frame[REGISTERS + n])));
    // SAFETY: the frame is laid out as the API table, or a caller in this crate, declares the
    // function. Host pointers in it lead to memory of ours.
    unsafe { std::mem::transmute::<usize, Any>(function)(a, b, c, d, e, f, x, y, stack) }
}

pub type Work = Box<dyn FnOnce(bool) + Send>;

pub struct Runtime {
    pub platform: Platform,
    pub abi: Abi,
    library: Library,
    software_gpu: Option<Library>,
    /// The entry points of replay's own calls.
    found: RefCell<HashMap<&'static str, Option<usize>>>,
}

impl Runtime {
    /// `recorded` is what a trace was made on.
    pub fn load(
        platform: Platform,
        recorded: Option<&Device>,
        chosen: Option<&Path>,
        software_gpu: Option<&Path>,
    ) -> Result<Self, LoadError> {
        // Library first, it answers to the name that the runtime asks for.
        let software_gpu = software_gpu.map(Library::open).transpose()?;
        if let Some(prepare) = software_gpu.and_then(|gpu| gpu.symbol("hrr_softgpu_prepare_replay"))
        {
            invoke(prepare, &frame_of(&[]));
        }
        let library = load_runtime(platform, recorded, chosen).map_err(LoadError)?;
        crate::runtime::unpacking::prepare(recorded, |name| library.symbol(name).is_some());
        let abi = Abi::of(|name| library.symbol(name).is_some());

        let runtime = Self { platform, abi, library, software_gpu, found: RefCell::default() };
        runtime.own(["hipInit", "cuInit"], &[0]);
        let advice = match platform {
            _ if runtime.device_count() > 0 => return Ok(runtime),
            Platform::Nvidia => "see that `nvidia-smi` lists one",
            Platform::Amd if software_gpu.is_none() => {
                "check access to /dev/kfd, or use --gpu soft"
            }
            Platform::Amd if recorded.is_some_and(|it| it.architecture.starts_with("gfx942")) => {
                "a gfx942 needs ROCm 5.7 or later; name one with --runtime"
            }
            Platform::Amd => "see that libamd_comgr is installed, and HIP_VISIBLE_DEVICES unset",
        };
        Err(LoadError(format!("the runtime finds no GPU; {advice}")))
    }

    /// The current thread's.
    pub fn device(&self) -> i32 {
        let mut device = 0;
        self.own(["hipGetDevice", "cuCtxGetDevice"], &[address_of(&mut device)]);
        device
    }

    /// On AMD, runs `work` with another current device. A CUDA trace does not say which context has
    /// which device, so there the current one stays.
    pub fn on_device<T>(&self, device: i32, work: impl FnOnce() -> T) -> T {
        let own =
            Some(self.device()).filter(|own| *own != device && self.platform == Platform::Amd);
        let select = |device: i32| self.own(["hipSetDevice", ""], &[device as u64]);
        own.map(|_| select(device));
        let result = work();
        own.map(select);
        result
    }

    pub fn device_count(&self) -> i32 {
        let mut count = 0;
        self.own(["hipGetDeviceCount", "cuDeviceGetCount"], &[address_of(&mut count)]);
        count
    }

    pub fn is_capturing(&self, stream: u64) -> bool {
        let mut state = 0u32;
        self.own(
            ["hipStreamIsCapturing", "cuStreamIsCapturing"],
            &[stream, address_of(&mut state)],
        );
        state != 0
    }

    pub fn symbol(&self, name: &str) -> Option<usize> {
        self.library.symbol(name)
    }

    /// Calls a function whose arguments are all integers or pointers, and returns its status.
    ///
    /// # Safety
    /// `words` must be valid arguments for that function.
    pub unsafe fn call_by_name(&self, name: &'static str, words: &[u64]) -> i32 {
        self.own([name; 2], words)
    }

    /// Returns the status.
    pub(crate) fn own(&self, names: Own, words: &[u64]) -> i32 {
        let name = names[usize::from(self.platform == Platform::Nvidia)];
        let function = *self.found.borrow_mut().entry(name).or_insert_with(|| self.symbol(name));
        let status =
            function.map_or(NOT_SUPPORTED, |function| invoke(function, &frame_of(words)) as i32);
        tracing::trace!("{name}{words:x?} = {status}");
        status
    }

    /// Runs `work` when the stream gets here, and tells it whether all went well until then.
    pub fn when_reached(&self, stream: u64, work: impl FnOnce(bool) + Send + 'static) {
        extern "C" fn reached(_stream: u64, status: i32, work: Box<Work>) {
            work(status == 0);
        }
        let work = Box::into_raw(Box::<Work>::new(Box::new(work)));
        let words = [stream, reached as *const () as u64, work as u64, 0];
        if self.own(["hipStreamAddCallback", "cuStreamAddCallback"], &words) != 0 {
            // SAFETY: the runtime refused the box, so it is still ours.
            (unsafe { Box::from_raw(work) })(false);
        }
    }

    pub fn has_software_gpu(&self) -> bool {
        self.software_gpu.is_some()
    }

    /// See [`crate::instruments::observer`].
    pub fn observe(&self, listener: u64) {
        if let Some(observe) = self.software_gpu.and_then(|gpu| gpu.symbol("hrr_softgpu_observe")) {
            invoke(observe, &frame_of(&[listener]));
        }
    }

    /// Asks the software GPU for an address for the next allocation of `len` bytes. 0 withdraws.
    pub fn wish(&self, address: u64, len: u64) {
        if let Some(wish) = self.software_gpu.and_then(|gpu| gpu.symbol("hrr_softgpu_place_next")) {
            invoke(wish, &frame_of(&[address, len]));
        }
    }
}
