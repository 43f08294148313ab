//! A loaded runtime, and the calls that replay makes into it on its own account.
//!
//! A method that returns an `i32` returns the runtime's status.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::CStr;
use std::path::Path;
use std::time::Duration;

use foldhash::HashMap;
use hrr_api::code_object::HIP_WRAPPER;
use hrr_api::layout::frame_of;
use hrr_api::{
    Abi, Agent, Api, ArchitectureQuery, Function, ModuleKind, NOT_READY, OwnCall, architecture_in,
};
use hrr_format::{Device, Flow};
use hrr_hsa::{Hsa, Replay};

use super::library::invoke;
use super::loader::load_library;
use super::unpacking::Unpacker;
use super::{EntryPoint, Library, LoadError};
use crate::sys::{Pages, address_of, wait_until};

const NOT_SUPPORTED: i32 = 801;

/// Runs when a stream gets to it, and is told whether the stream's work has succeeded until then.
pub type StreamCallback = Box<dyn FnOnce(bool) + Send>;

/// Takes the software GPU's reports on each kernel. See `hrr_softgpu_observe`.
pub type Listener = unsafe extern "C" fn(kind: u32, first: u64, second: u64);

pub struct Runtime {
    pub(crate) api: &'static Api,
    pub(crate) abi: Abi,
    pub(crate) unpacker: Unpacker,
    library: Library,
    software_gpu: Option<Library>,
    /// Set if the trace has HSA's calls. It takes the own calls that concern those.
    pub(crate) hsa: Option<&'static Replay>,
    /// The name and address of each own call that has been looked up.
    own_calls: RefCell<HashMap<OwnCall, (&'static str, Option<usize>)>>,
}

impl Runtime {
    /// Loads and starts the runtime of the first API, which brings the others with it. `recorded` is what
    /// a trace was made on, and `chosen` is the library or prefix that the user named.
    pub fn load(
        apis: &[&'static Api],
        recorded: Option<&Device>,
        chosen: Option<&Path>,
        software_gpu: Option<&Path>,
    ) -> Result<Self, LoadError> {
        // The software GPU is loaded first, so that it answers when the runtime asks for HSA's library.
        let software_gpu = software_gpu.map(Library::open).transpose();
        let software_gpu = software_gpu.map_err(LoadError::SoftwareGpu)?;
        // SAFETY: the function takes no arguments.
        software_gpu.and_then(|gpu| unsafe { gpu.call("hrr_softgpu_prepare_replay", &[]) });

        let api = apis[0];
        let own = software_gpu.filter(|_| !api.is_main());
        let library = own.map_or_else(|| load_library(api, recorded, chosen), Ok)?;
        let abi = api.abi_of_exports(|name| library.symbol(name).is_some());
        let (unpacker, own_calls) = (Unpacker::new(recorded, library), RefCell::default());
        let mut runtime = Self { api, abi, unpacker, library, software_gpu, hsa: None, own_calls };
        // SAFETY: the argument is a flag word.
        unsafe { runtime.own(OwnCall::Init, &[0]) };
        if apis.iter().any(|api| api.behaviour.orders_by_signals) {
            // SAFETY: these are the library's own functions, and it stays loaded.
            let hsa = unsafe { Hsa::new(|name| runtime.symbol(name).unwrap_or(0)) };
            runtime.hsa = Replay::start(hsa, !api.is_main());
        }
        if runtime.device_count() > 0 {
            return Ok(runtime);
        }
        // The oldest runtime that each was seen to work on.
        const NEWER_CHIPS: [(&str, &str); 3] = [
            ("gfx942", "a gfx942 needs ROCm 5.7 or later; name one with --runtime"),
            ("gfx950", "a gfx950 needs ROCm 7 or later; name one with --runtime"),
            ("gfx1", "this RDNA chip needs ROCm 6.3 or later; name one with --runtime"),
        ];
        let is_recorded = |chip| recorded.is_some_and(|it| it.architecture.starts_with(chip));
        let advice = if software_gpu.is_none() || !api.behaviour.runs_on_software_gpu {
            api.words.if_no_device
        } else if let Some((_, advice)) = NEWER_CHIPS.iter().find(|(chip, _)| is_recorded(chip)) {
            advice
        } else {
            "see that libamd_comgr is installed, and HIP_VISIBLE_DEVICES unset"
        };
        Err(LoadError::NoGpu { advice })
    }

    pub fn symbol(&self, name: &str) -> Option<usize> {
        self.library.symbol(name).or_else(|| self.software_gpu?.symbol(name))
    }

    /// The function that replays a recorded one. That is the same function, unless the record is a poll
    /// or a host record, or needs more than HSA has.
    pub(crate) fn entry_point(&self, function: Function) -> Option<EntryPoint> {
        let name = format!("{}{}", function.replayed_as(self.api), function.suffix);
        let stand_in = self.hsa.and_then(|_| Replay::entry_point(&name));
        Some(EntryPoint { address: stand_in.or_else(|| self.symbol(&name))?, function })
    }

    /// Calls a function whose arguments are all integers or pointers, and returns its status.
    ///
    /// # Safety
    /// `words` must be valid arguments for that function.
    pub unsafe fn call_by_name(&self, name: &str, words: &[u64]) -> i32 {
        // SAFETY: the caller vouches for the arguments.
        unsafe { call_logged(name, self.symbol(name), words) }
    }

    /// # Safety
    /// `words` must be valid arguments for the call, in the order that [`OwnCall`] shows.
    pub(super) unsafe fn own(&self, call: OwnCall, words: &[u64]) -> i32 {
        // SAFETY: the caller vouches for the arguments.
        if let Some(status) = self.hsa.and_then(|hsa| unsafe { hsa.own(call, words) }) {
            tracing::trace!("{call:?}{words:x?} = {status}");
            return status;
        }
        let (name, function) = *self.own_calls.borrow_mut().entry(call).or_insert_with(|| {
            let name = self.api.own_name(call);
            (name.unwrap_or_default(), name.and_then(|name| self.symbol(name)))
        });
        // SAFETY: the caller vouches for the arguments.
        unsafe { call_logged(name, function, words) }
    }

    /// Makes a call that takes only numbers and handles.
    pub(super) fn run(&self, call: OwnCall, numbers: &[u64]) -> i32 {
        // SAFETY: the call has no host pointer among its parameters.
        unsafe { self.own(call, numbers) }
    }

    /// Makes a call that stores a result of up to 8 bytes through its first argument, and otherwise
    /// takes only numbers and handles. Returns the result, which is 0 if none was stored, and the status.
    pub(super) fn get<const N: usize>(&self, call: OwnCall, numbers: [u64; N]) -> (u64, i32) {
        let (mut result, mut words) = (0u64, [0; 5]);
        words[0] = address_of(&mut result);
        words[1..=N].copy_from_slice(&numbers);
        // SAFETY: the call's only host pointer leads to `result`.
        let status = unsafe { self.own(call, &words[..=N]) };
        (result, status)
    }

    /// Like [`Self::get`], but returns the result only if the call succeeds.
    fn make<const N: usize>(&self, call: OwnCall, numbers: [u64; N]) -> Option<u64> {
        let (result, status) = self.get(call, numbers);
        (status == 0).then_some(result)
    }
}

/// Devices.
impl Runtime {
    /// The calling thread's current device.
    pub fn device(&self) -> i32 {
        self.get(OwnCall::CurrentDevice, []).0 as i32
    }

    /// The context, or else the device, that owns the calling thread's new events.
    pub(crate) fn scope(&self) -> u64 {
        self.get(OwnCall::CurrentScope, []).0
    }

    /// Runs `work` with another current device. Where threads have contexts, the current one stays,
    /// as a trace does not say which context has which device.
    pub(crate) fn on_device<T>(&self, device: i32, work: impl FnOnce() -> T) -> T {
        let current = self.device();
        if current == device || self.api.behaviour.has_contexts {
            return work();
        }
        self.run(OwnCall::SelectDevice, &[device as u64]);
        let result = work();
        self.run(OwnCall::SelectDevice, &[current as u64]);
        result
    }

    /// Makes a device the current one, and returns the one that was.
    pub(crate) fn select_device(&self, device: i32) -> i32 {
        let current = self.device();
        self.run(OwnCall::SelectDevice, &[device as u64]);
        current
    }

    pub(crate) fn synchronize_device(&self) -> i32 {
        self.run(OwnCall::SynchronizeDevice, &[])
    }

    pub(crate) fn retain_primary_context(&self, device: u64) -> Option<u64> {
        self.make(OwnCall::RetainPrimaryContext, [device])
    }

    pub(super) fn device_count(&self) -> i32 {
        self.get(OwnCall::DeviceCount, []).0 as i32
    }

    pub(super) fn version(&self) -> String {
        self.api.version_text(self.get(OwnCall::RuntimeVersion, []).0 as i32)
    }

    pub(super) fn device_name(&self, device: u64) -> String {
        let mut name = [0u8; 256];
        // SAFETY: the buffer is longer than the length that is given.
        unsafe { self.own(OwnCall::DeviceName, &[address_of(&mut name), 255, device]) };
        CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into()
    }

    pub(super) fn device_memory(&self, device: u64) -> u64 {
        self.get(OwnCall::DeviceMemory, [device]).0
    }

    pub(super) fn architecture(&self, device: u64) -> String {
        match self.api.behaviour.architecture_query {
            ArchitectureQuery::Properties => {
                let mut properties = [0u64; 1024];
                let name = self.abi.properties_call().to_str().unwrap_or_default();
                // SAFETY: the buffer is larger than any runtime's struct of properties.
                unsafe { self.call_by_name(name, &[address_of(&mut properties), device]) };
                architecture_in(&properties)
            }
            ArchitectureQuery::ComputeCapability => {
                let (mut major, mut minor) = (0i32, 0i32);
                let words = [address_of(&mut major), address_of(&mut minor), device];
                // SAFETY: the call stores an `int` through each pointer.
                unsafe { self.own(OwnCall::ComputeCapability, &words) };
                format!("sm_{major}{minor}")
            }
            ArchitectureQuery::Agent => self
                .hsa
                .map(|it| it.topology.architecture(&it.hsa, device as u16))
                .unwrap_or_default(),
        }
    }
}

/// Streams and events.
impl Runtime {
    /// Makes a non-blocking stream of high priority. On AMD, each priority has hardware queues of
    /// its own, so the program's streams do not hold this one up.
    pub(crate) fn create_urgent_stream(&self) -> Option<u64> {
        let (non_blocking, priority) = (1, (-1i64).cast_unsigned());
        self.make(OwnCall::CreateStream, [non_blocking, priority])
    }

    pub(crate) fn destroy_stream(&self, stream: u64) {
        self.run(OwnCall::DestroyStream, &[stream]);
    }

    pub(crate) fn synchronize_stream(&self, stream: u64) -> i32 {
        self.run(OwnCall::SynchronizeStream, &[stream])
    }

    pub(crate) fn query_stream(&self, stream: u64) -> i32 {
        self.run(OwnCall::QueryStream, &[stream])
    }

    /// Returns whether the stream became idle, or failed, in time.
    pub(crate) fn wait_for_stream(&self, stream: u64, timeout: Duration) -> bool {
        wait_until(timeout, || self.query_stream(stream) != NOT_READY)
    }

    pub(crate) fn is_capturing(&self, stream: u64) -> bool {
        let mut state = 0u32;
        // SAFETY: the call stores an enum through its pointer.
        unsafe { self.own(OwnCall::IsCapturing, &[stream, address_of(&mut state)]) };
        state != 0
    }

    /// Runs `work` in the relaxed capture mode, in which its calls do not break a capture into a graph.
    pub(crate) fn outside_captures<T>(&self, work: impl FnOnce() -> T) -> T {
        const RELAXED: u32 = 2;
        let mut mode = RELAXED;
        // SAFETY: the call exchanges an enum through its pointer.
        let mut exchange =
            || unsafe { self.own(OwnCall::ExchangeCaptureMode, &[address_of(&mut mode)]) };
        exchange();
        let result = work();
        exchange();
        result
    }

    /// Runs `work` when the stream gets here, and tells it whether all went well until then.
    pub(crate) fn when_reached(&self, stream: u64, work: impl FnOnce(bool) + Send + 'static) {
        extern "C" fn reached(_stream: u64, status: i32, work: Box<StreamCallback>) {
            work(status == 0);
        }
        let work = Box::into_raw(Box::<StreamCallback>::new(Box::new(work)));
        let words = [stream, reached as *const () as u64, work as u64, 0];
        // SAFETY: `reached` has a stream callback's signature, and takes over the box.
        if unsafe { self.own(OwnCall::AddCallback, &words) } != 0 {
            // SAFETY: the runtime refused the box, so it is still ours.
            (unsafe { Box::from_raw(work) })(false);
        }
    }

    pub(crate) fn create_event(&self) -> Option<u64> {
        self.make(OwnCall::CreateEvent, [0])
    }

    pub(crate) fn destroy_event(&self, event: u64) {
        self.run(OwnCall::DestroyEvent, &[event]);
    }

    pub(crate) fn record_event(&self, event: u64, stream: u64) -> i32 {
        self.run(OwnCall::RecordEvent, &[event, stream])
    }

    /// Returns whether the event was reached, or failed, in time.
    pub(crate) fn wait_for_event(&self, event: u64, timeout: Duration) -> bool {
        wait_until(timeout, || self.run(OwnCall::QueryEvent, &[event]) != NOT_READY)
    }

    pub(crate) fn seconds_between(&self, start: u64, stop: u64) -> Option<f64> {
        let milliseconds = f32::from_bits(self.make(OwnCall::ElapsedTime, [start, stop])? as u32);
        Some(f64::from(milliseconds) / 1e3)
    }
}

/// Graphs.
impl Runtime {
    pub(crate) fn create_graph(&self) -> Option<u64> {
        self.make(OwnCall::CreateGraph, [0])
    }

    pub(crate) fn instantiate(&self, graph: u64) -> Option<u64> {
        self.make(OwnCall::Instantiate, [graph, 0, 0, 0])
    }

    pub(crate) fn launch_graph(&self, executable: u64, stream: u64) -> i32 {
        self.run(OwnCall::LaunchGraph, &[executable, stream])
    }

    /// Adds a node to the graph that a stream is capturing, which runs `work` in each launch.
    pub(crate) fn in_each_launch(
        &self,
        stream: u64,
        work: impl Fn() + Send + Sync + 'static,
    ) -> bool {
        type Work = Box<dyn Fn() + Send + Sync>;
        extern "C" fn run(work: &Work) {
            work();
        }
        let work: *const Work = Box::leak(Box::<Work>::new(Box::new(work)));
        // SAFETY: `run` has a host function's signature, and its argument is never freed.
        unsafe {
            self.own(OwnCall::LaunchHostFunction, &[stream, run as *const () as u64, work as u64])
                == 0
        }
    }

    pub(crate) fn pin(&self, pages: &'static Pages) -> bool {
        let (memory, for_every_device) = (pages.slice(), 1);
        // SAFETY: the pages are never unmapped.
        unsafe {
            self.own(OwnCall::PinHostMemory, &[memory.start(), memory.size(), for_every_device])
                == 0
        }
    }

    /// Queues a copy between device memory and the start of pages that [`Self::pin`] has pinned.
    pub(crate) fn copy_pinned(
        &self,
        flow: Flow,
        pages: &'static Pages,
        (device, len): (u64, u64),
        stream: u64,
    ) -> bool {
        let host = pages.slice().start();
        let (call, words) = match flow {
            Flow::Upload => (OwnCall::UploadAsync, [device, host, len, stream]),
            Flow::Readback => (OwnCall::DownloadAsync, [host, device, len, stream]),
        };
        // SAFETY: the copy fits in the pages, which are never unmapped.
        len <= pages.slice().size() && unsafe { self.own(call, &words) } == 0
    }

    pub(crate) fn destroy_graph(&self, graph: u64, executable: Option<u64>) {
        executable.map(|it| self.run(OwnCall::DestroyExecutable, &[it]));
        self.run(OwnCall::DestroyGraph, &[graph]);
    }
}

/// Device memory and code.
impl Runtime {
    pub(crate) fn allocate(&self, len: u64) -> Option<u64> {
        self.make(OwnCall::Allocate, [len])
    }

    pub(crate) fn free(&self, address: u64) {
        self.run(OwnCall::Free, &[address]);
    }

    /// Queues a fill on the null stream.
    pub(crate) fn fill(&self, address: u64, byte: u8, len: u64) -> i32 {
        self.run(OwnCall::Fill, &[address, byte.into(), len])
    }

    pub(crate) fn fill_async(&self, address: u64, byte: u8, len: u64, stream: u64) -> i32 {
        self.run(OwnCall::FillAsync, &[address, byte.into(), len, stream])
    }

    pub(crate) fn download(&self, address: u64, into: &mut [u8]) -> i32 {
        let words = [into.as_mut_ptr() as u64, address, into.len() as u64];
        // SAFETY: the copy is as long as the buffer, and is complete when the call returns.
        unsafe { self.own(OwnCall::Download, &words) }
    }

    /// The copy may still be under way on the null stream when this returns.
    pub(crate) fn upload(&self, address: u64, bytes: &[u8]) -> i32 {
        // SAFETY: the copy is as long as the buffer, which is pageable and so is read before the
        // call returns.
        unsafe { self.own(OwnCall::Upload, &[address, bytes.as_ptr() as u64, bytes.len() as u64]) }
    }

    pub(crate) fn symbol_address(&self, symbol: u64) -> Option<u64> {
        self.make(OwnCall::SymbolAddress, [symbol])
    }

    /// Loads a code object, which stays in memory for good, and returns its module.
    pub(crate) fn load_code(&self, kind: ModuleKind, image: Vec<u8>) -> Option<u64> {
        let mut image = self.unpacker.loadable(image);
        image.push(0); // ends code that is text
        let (image, mut module) = (image.leak().as_ptr() as u64, 0u64);
        if kind == ModuleKind::Registered {
            let wrapper = Box::leak(Box::new(wrapper_of(image)));
            // SAFETY: the wrapper and its image are never freed.
            return unsafe {
                self.library.call(self.api.own_name(kind.load())?, &[address_of(wrapper)])
            };
        }
        // SAFETY: the call stores a handle through its first pointer, and the image is never freed.
        let status = unsafe { self.own(kind.load(), &[address_of(&mut module), image]) };
        (status == 0).then_some(module)
    }

    /// Makes an executable of a code object, and returns it if it has this kernel.
    pub(crate) fn load_for_agent(&self, image: Vec<u8>, agent: Agent, kernel: &str) -> Option<u64> {
        let hsa = self.hsa?;
        hsa.load(image.leak(), agent).filter(|it| hsa.has_kernel(*it, kernel, agent))
    }

    /// False if the module lacks the kernel. A registered module cannot be asked, and counts as having it.
    pub(crate) fn may_have_kernel(&self, kind: ModuleKind, module: u64, kernel: &str) -> bool {
        let (name, mut found) = (format!("{kernel}\0"), 0u64);
        let words = [address_of(&mut found), module, name.as_ptr() as u64];
        // SAFETY: the call stores a handle through its first pointer, and the name ends in a zero.
        kind.find_kernel().is_none_or(|find| unsafe { self.own(find, &words) } == 0)
    }
}

/// The software GPU. On a real GPU these calls do nothing.
impl Runtime {
    pub(crate) fn has_software_gpu(&self) -> bool {
        self.software_gpu.is_some()
    }

    /// Has the software GPU tell `listener` what each kernel touches.
    pub(crate) fn observe(&self, listener: Listener) {
        let words = [listener as *const () as u64];
        // SAFETY: the argument is a function of the type that the software GPU expects.
        self.software_gpu.and_then(|gpu| unsafe { gpu.call("hrr_softgpu_observe", &words) });
    }

    /// Tells the software GPU that the program has not written some device memory yet.
    pub(crate) fn mark_unwritten(&self, address: u64, len: u64) {
        // SAFETY: both arguments are numbers.
        self.software_gpu
            .and_then(|gpu| unsafe { gpu.call("hrr_softgpu_mark_unwritten", &[address, len]) });
    }

    /// Has the software GPU tell `listener`, or no longer, which instruction makes a dispatch's NaN.
    pub(crate) fn watch_floats(&self, listener: unsafe extern "C" fn(u64, u64), is_on: bool) {
        let words = [listener as *const () as u64, is_on.into()];
        // SAFETY: the first argument is a function of the type that the software GPU expects.
        self.software_gpu.and_then(|gpu| unsafe { gpu.call("hrr_softgpu_watch_floats", &words) });
    }

    /// Has the software GPU tell `listener` where a dispatch stands once it has run for so long.
    pub(crate) fn watch_hangs(
        &self,
        listener: unsafe extern "C" fn(u64, u64, u64),
        milliseconds: u64,
    ) {
        let words = [listener as *const () as u64, milliseconds];
        // SAFETY: the first argument is a function of the type that the software GPU expects.
        self.software_gpu.and_then(|gpu| unsafe { gpu.call("hrr_softgpu_watch_hangs", &words) });
    }

    /// Has the software GPU give `listener` the code around a fault.
    pub(crate) fn watch_faults(&self, listener: unsafe extern "C" fn(u64, u64, bool)) {
        let words = [listener as *const () as u64];
        // SAFETY: the argument is a function of the type that the software GPU expects.
        self.software_gpu.and_then(|gpu| unsafe { gpu.call("hrr_softgpu_watch_faults", &words) });
    }

    /// Asks the software GPU to put the next allocation of `len` bytes at `address`. An address of 0
    /// withdraws the request.
    pub(crate) fn place_next(&self, address: u64, len: u64) {
        // SAFETY: both arguments are numbers.
        self.software_gpu
            .and_then(|gpu| unsafe { gpu.call("hrr_softgpu_place_next", &[address, len]) });
    }
}

/// The struct through which a fat binary is registered: a magic number, version 1, and its address.
pub fn wrapper_of(image: u64) -> [u64; 3] {
    [1 << 32 | u64::from(HIP_WRAPPER), image, 0]
}

/// Returns the status, which is "not supported" if the runtime lacks the function.
///
/// # Safety
/// `words` must be valid arguments for the function.
unsafe fn call_logged(name: &str, function: Option<usize>, words: &[u64]) -> i32 {
    // SAFETY: the caller vouches for the arguments.
    let returned = function.map(|function| unsafe { invoke(function, &frame_of(words)) });
    let status = returned.map_or(NOT_SUPPORTED, |returned| returned as i32);
    tracing::trace!("{name}{words:x?} = {status}");
    status
}
