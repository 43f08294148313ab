//! The runtime that the program loaded, and the few calls that capture itself makes to it.
//!
//! These calls must not change the thread's last error. ROCm up to 6 overwrites it in every call,
//! and ROCm 7 in every failed one. So AMD's runtime is called only just before a call of the
//! program or after one that succeeded, and only in ways that succeed if that call does. If one
//! fails all the same on ROCm 7, capture clears the error. The CUDA driver has no last error.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use hrr_api::{Abi, Api, ArchitectureQuery, NULL_STREAM, Object, OwnCall, architecture_in};
use hrr_format::Device;

use super::hsa::HsaState;
use super::library::Library;
use crate::sys::memory::{self, CheckedMemory, PAGE};

pub struct Runtime {
    pub api: &'static Api,
    pub abi: Abi,
    pub path: &'static CStr,
    /// Set for the API that signals order.
    pub hsa: Option<HsaState>,
    library: Library,
    is_started: AtomicBool,
}

/// An argument of one of capture's own calls.
enum Arg<'a> {
    Number(u64),
    Out(&'a mut [u8]),
}
use Arg::Number;

/// A place for the runtime to store a result in.
fn out<T: bytemuck::Pod>(place: &mut T) -> Arg<'_> {
    Arg::Out(bytemuck::bytes_of_mut(place))
}

/// What to do when a stream reaches some point. It is told whether all went well until then.
pub type StreamWork = Box<dyn FnOnce(bool) + Send>;

/// A stream as any thread can name it.
#[derive(Clone, Copy, PartialEq)]
pub struct SharedStream {
    handle: u64,
    /// The context, if the handle means nothing without it.
    context: Option<u64>,
}

/// Host memory of capture's own that every device can copy to. It is never freed.
#[derive(Clone, Copy)]
pub struct PinnedBuffer {
    address: u64,
    len: u64,
}

impl PinnedBuffer {
    /// The word with this index, which a device may store to at any time.
    pub fn word(self, index: u64) -> &'static AtomicU64 {
        assert!(index < self.len / 8);
        // SAFETY: the word lies in the buffer, which is aligned and never freed.
        unsafe { AtomicU64::from_ptr((self.address + 8 * index) as *mut u64) }
    }

    /// Copies bytes out. Returns false if they do not lie in the buffer.
    pub fn read(self, offset: u64, into: &mut [u8]) -> bool {
        let fits = offset <= self.len && into.len() as u64 <= self.len - offset;
        if fits {
            // SAFETY: the bytes lie in the buffer, which is never freed.
            unsafe { memory::read(self.address + offset, into) };
        }
        fits
    }
}

impl Runtime {
    /// The copy of an API's runtime that is recorded. `None` until the program has called it.
    pub fn loaded(api: &'static Api) -> Option<&'static Self> {
        static LOADED: [OnceLock<Runtime>; Api::COUNT] = [const { OnceLock::new() }; Api::COUNT];
        let slot = &LOADED[api.index()];
        slot.get().or_else(|| {
            let library = Library::recorded(api)?;
            let abi = api
                .abi_of_exports(|name| CString::new(name).is_ok_and(|it| library.symbol(&it) != 0));
            let hsa = api.behaviour.orders_by_signals.then(|| HsaState::new(&library));
            let (path, is_started) = (library.path, AtomicBool::new(false));
            Some(slot.get_or_init(|| Self { api, abi, path, hsa, library, is_started }))
        })
    }

    /// Whether a call of the program has started the runtime. Capture must never be the one to.
    #[inline]
    pub fn is_started(&self) -> bool {
        self.is_started.load(Relaxed)
    }

    /// Notes that the runtime has started. Returns true for the first caller only.
    pub fn note_started(&self) -> bool {
        !self.is_started() && !self.is_started.swap(true, Relaxed)
    }

    /// Calls a function by its name, and leaves the thread's last error as it was. Returns the
    /// status, or `None` if the runtime lacks the function.
    ///
    /// # Safety
    /// The arguments must be what the function's declaration asks for.
    unsafe fn call_named(&self, name: &CStr, args: [u64; 4]) -> Option<i32> {
        // SAFETY: the calls that ask for the last error take no arguments.
        let last_error = |call| unsafe { self.library.call(self.api.own(call)?, [0; 4]) };
        let had_no_error =
            self.abi.last_error_is_sticky() && last_error(OwnCall::PeekLastError) == Some(0);
        // SAFETY: the caller vouches for the arguments.
        let status = unsafe { self.library.call(name, args) }?;
        if had_no_error && status != 0 {
            last_error(OwnCall::TakeLastError);
        }
        Some(status)
    }

    /// Makes one of capture's own calls. Returns the status, or `None` if the runtime lacks it.
    fn status_of<const COUNT: usize>(&self, call: OwnCall, args: [Arg; COUNT]) -> Option<i32> {
        let mut words = [0; 4];
        for (word, arg) in words.iter_mut().zip(args) {
            *word = match arg {
                Number(number) => number,
                Arg::Out(place) => place.as_mut_ptr() as u64,
            };
        }
        // SAFETY: only this file calls this, and each call passes what `OwnCall` documents.
        unsafe { self.call_named(self.api.own(call)?, words) }
    }

    /// Makes one of capture's own calls, and says whether it succeeded.
    fn call<const COUNT: usize>(&self, call: OwnCall, args: [Arg; COUNT]) -> bool {
        self.status_of(call, args) == Some(0)
    }

    /// Whether the runtime is asked for the sizes of a kernel's arguments. If not, the kernel's
    /// code object has them.
    pub fn describes_kernels(&self) -> bool {
        !self.api.behaviour.code_describes_arguments
    }

    /// Describes the runtime and its first device.
    pub fn describe_device(&self) -> Device {
        if let Some(hsa) = &self.hsa {
            return hsa.describe_device(self.api.version_text(hsa.library.version()));
        }
        let (mut version, mut name) = (0i32, [0u8; 256]);
        self.call(OwnCall::RuntimeVersion, [out(&mut version)]);
        self.call(OwnCall::DeviceName, [out(&mut name), Number(255), Number(0)]);
        let has_attribute = |attribute: &u64| {
            let mut value = 0i32;
            self.call(OwnCall::DeviceAttribute, [out(&mut value), Number(*attribute), Number(0)]);
            value != 0
        };
        Device {
            runtime_version: self.api.version_text(version),
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            architecture: self.architecture(),
            host_reaches_memory: self
                .api
                .behaviour
                .host_access_attributes
                .iter()
                .any(has_attribute),
        }
    }

    fn architecture(&self) -> String {
        match self.api.behaviour.architecture_query {
            ArchitectureQuery::Properties => {
                let mut properties = [0u64; 1024];
                let args = [properties.as_mut_ptr() as u64, 0, 0, 0];
                // SAFETY: the buffer is larger than the struct of any release.
                unsafe { self.call_named(self.abi.properties_call(), args) };
                architecture_in(&properties)
            }
            ArchitectureQuery::ComputeCapability => {
                let (mut major, mut minor) = (0i32, 0i32);
                self.call(
                    OwnCall::ComputeCapability,
                    [out(&mut major), out(&mut minor), Number(0)],
                );
                format!("sm_{major}{minor}")
            }
            ArchitectureQuery::Agent => self.describe_device().architecture,
        }
    }

    /// Whether work on the stream goes into a graph, and does not run.
    pub fn is_capturing(&self, stream: u64) -> bool {
        let mut state = 0u32;
        self.call(OwnCall::IsCapturing, [Number(stream), out(&mut state)]);
        state != 0
    }

    /// Whether a stream has finished its work. This must not be asked of a runtime that keeps a
    /// last error, since "not ready" would become that error.
    pub fn is_idle(&self, stream: u64) -> bool {
        self.call(OwnCall::QueryStream, [Number(stream)])
    }

    /// Queues a callback that runs `work` when the stream gets here, and tells it whether all went
    /// well until then. Returns false if the runtime refuses. In HSA it follows only the work that the
    /// calling thread is recording.
    pub fn when_reached(&self, stream: u64, work: impl FnOnce(bool) + Send + 'static) -> bool {
        extern "C" fn reached(_stream: u64, status: i32, work: Box<StreamWork>) {
            work(status == 0);
        }
        if let Some(hsa) = &self.hsa {
            return hsa.work.when_done(Box::new(work));
        }
        let work = Box::into_raw(Box::<StreamWork>::new(Box::new(work)));
        let args = [stream, reached as *const () as u64, work as u64, 0].map(Number);
        let is_queued = self.call(OwnCall::AddCallback, args);
        if !is_queued {
            // SAFETY: the runtime refused the box, so it is still ours.
            drop(unsafe { Box::from_raw(work) });
        }
        is_queued
    }

    /// Adds a node to the graph that a stream is capturing, which runs `work` in each launch.
    pub fn in_each_launch(&self, stream: u64, work: impl Fn() + Send + Sync + 'static) -> bool {
        type Work = Box<dyn Fn() + Send + Sync>;
        extern "C" fn run(work: &Work) {
            work();
        }
        let work: *const Work = Box::leak(Box::<Work>::new(Box::new(work)));
        self.call(
            OwnCall::LaunchHostFunction,
            [stream, run as *const () as u64, work as u64].map(Number),
        )
    }

    /// Asks a library of collectives for a number that it knows of a communicator.
    pub fn of_communicator(&self, call: OwnCall, communicator: u64) -> Option<u32> {
        let mut number = 0u32;
        self.call(call, [Number(communicator), out(&mut number)]).then_some(number)
    }

    pub fn device(&self) -> Option<u32> {
        let mut device = 0u32;
        self.call(OwnCall::CurrentDevice, [out(&mut device)]).then_some(device)
    }

    /// Names a stream so that any thread can use it. `None` for a default stream that only this
    /// thread can name.
    pub fn shared_stream(&self, handle: u64) -> Option<SharedStream> {
        if !Object::Stream.is_constant(handle) {
            return Some(SharedStream { handle, context: None });
        }
        let mut context = 0u64;
        let is_found = handle == NULL_STREAM
            && self.api.behaviour.has_contexts
            && self.call(OwnCall::CurrentContext, [out(&mut context)]);
        is_found.then_some(SharedStream { handle, context: Some(context) })
    }

    /// Like [`Self::when_reached`], for a stream that another thread named.
    pub fn when_shared_reached(
        &self,
        stream: SharedStream,
        work: impl FnOnce(bool) + Send + 'static,
    ) {
        match stream.context {
            None => _ = self.when_reached(stream.handle, work),
            Some(context) if self.call(OwnCall::PushContext, [Number(context)]) => {
                self.when_reached(stream.handle, work);
                self.call(OwnCall::PopContext, [out(&mut 0u64)]);
            }
            Some(_) => {}
        }
    }

    /// The thread's current scope: its context if the API has contexts, and otherwise its device.
    pub fn scope(&self) -> u64 {
        let mut scope = 0u64;
        self.call(OwnCall::CurrentScope, [out(&mut scope)]);
        scope
    }

    /// Whether a scope still exists. A device always does.
    pub fn is_live_scope(&self, scope: u64) -> bool {
        !self.api.behaviour.has_contexts
            || self.call(OwnCall::ContextVersion, [Number(scope), out(&mut 0u32)])
    }

    /// Waits for all work in a scope, and says whether that succeeded. The thread's own scope stays
    /// as it was.
    pub fn synchronize(&self, scope: u64) -> bool {
        let (own, wait) = (self.scope(), || self.call(OwnCall::SynchronizeDevice, []));
        if scope == own {
            return wait();
        }
        let is_done = self.call(OwnCall::SelectScope, [Number(scope)]) && wait();
        self.call(OwnCall::SelectScope, [Number(own)]);
        is_done
    }

    /// Copies device memory to the host, and waits for the copy.
    pub fn download(&self, into: &mut [u8], from: u64) -> bool {
        let len = into.len() as u64;
        self.call(OwnCall::Download, [Arg::Out(into), Number(from), Number(len)])
    }

    /// `copy` is the argument of [`OwnCall::CopyRows`], whose host side has room for the rows.
    pub fn copy_rows(&self, copy: &mut [u8]) -> bool {
        self.call(OwnCall::CopyRows, [Arg::Out(copy)])
    }

    /// `None` if the runtime refuses to pin the memory.
    pub fn new_pinned_buffer(&self, len: u64) -> Option<PinnedBuffer> {
        const FOR_EVERY_DEVICE: u64 = 1;
        let room = vec![0u8; (len + PAGE) as usize].leak();
        let address = (room.as_mut_ptr() as u64).next_multiple_of(PAGE);
        // In any other mode, to pin memory would break a capture into a graph.
        const RELAXED: u32 = 2;
        let mut mode = RELAXED;
        self.call(OwnCall::ExchangeCaptureMode, [out(&mut mode)]);
        let is_pinned =
            self.call(OwnCall::PinHostMemory, [address, len, FOR_EVERY_DEVICE].map(Number));
        self.call(OwnCall::ExchangeCaptureMode, [out(&mut mode)]);
        is_pinned.then_some(PinnedBuffer { address, len })
    }

    pub fn is_pinned(&self, buffer: PinnedBuffer) -> bool {
        self.has_memory_at(buffer.address)
    }

    pub fn device_address(&self, buffer: PinnedBuffer) -> Option<u64> {
        let mut address = 0u64;
        let args = [out(&mut address), Number(buffer.address), Number(0)];
        self.call(OwnCall::DeviceAddress, args).then_some(address)
    }

    /// Loads code that is text into the thread's context, and returns its kernel of this name.
    pub fn load_kernel(&self, code: &'static CStr, name: &CStr) -> Option<u64> {
        let (mut module, mut kernel) = (0u64, 0u64);
        let [code, name] = [code, name].map(|text| Number(text.as_ptr() as u64));
        let is_loaded = self.call(OwnCall::LoadModule, [out(&mut module), code])
            && self.call(OwnCall::ModuleKernel, [out(&mut kernel), Number(module), name]);
        is_loaded.then_some(kernel)
    }

    /// Launches a kernel from [`Self::load_kernel`], whose one parameter has the size of `argument`.
    pub fn launch(
        &self,
        kernel: u64,
        (blocks, threads): (u32, u32),
        argument: &[u64],
        stream: u64,
    ) -> bool {
        // The grid, the block and the shared memory; then the stream, and no attributes.
        let mut configuration = [0u64; 7];
        let sides = [blocks, 1, 1, threads, 1, 1, 0, 0];
        bytemuck::cast_slice_mut(&mut configuration[..4]).copy_from_slice(&sides);
        configuration[4] = stream;
        let mut pointer = argument.as_ptr() as u64;
        self.call(
            OwnCall::Launch,
            [out(&mut configuration), Number(kernel), out(&mut pointer), Number(0)],
        )
    }

    /// Queues a copy of device memory to the start of a buffer.
    pub fn queue_download(&self, to: PinnedBuffer, from: u64, len: u64, stream: u64) -> bool {
        len <= to.len
            && self.call(OwnCall::DownloadAsync, [to.address, from, len, stream].map(Number))
    }

    /// Where a registered variable lies on the device. `None` if the API has no such variables.
    pub fn variable_address(&self, symbol: u64) -> Option<u64> {
        let mut address = 0u64;
        self.call(OwnCall::SymbolAddress, [out(&mut address), Number(symbol)]).then_some(address)
    }

    /// Repeats a look-up of a variable in a module, this time asking for its size.
    ///
    /// # Safety
    /// `function` must take `(&address, &size, module, name)`, and have just accepted this module
    /// and this pointer to a name.
    pub unsafe fn variable_size(&self, function: &str, module: u64, name: u64) -> Option<u64> {
        let (mut address, mut size) = (0u64, 0u64);
        let args = [&raw mut address as u64, &raw mut size as u64, module, name];
        // SAFETY: the caller vouches for the function and for the last two arguments.
        unsafe { self.call_named(&CString::new(function).ok()?, args) };
        Some(size)
    }

    /// The kernel nodes of a graph, and of the graphs inside it.
    pub fn kernel_nodes(&self, graph: u64) -> Vec<u64> {
        const KERNEL: u32 = 0;
        const CHILD: u32 = 4;
        let mut count = 0usize;
        self.call(OwnCall::GraphNodes, [Number(graph), Number(0), out(&mut count)]);
        let mut nodes = vec![0u64; count];
        if count > 0 {
            let list = Arg::Out(bytemuck::cast_slice_mut(&mut nodes));
            self.call(OwnCall::GraphNodes, [Number(graph), list, out(&mut count)]);
        }
        let kernels = nodes.into_iter().flat_map(|node| {
            let (mut kind, mut child) = (u32::MAX, 0u64);
            self.call(OwnCall::NodeType, [Number(node), out(&mut kind)]);
            match kind.wrapping_sub(self.abi.first_node_type()) {
                KERNEL => vec![node],
                CHILD if self.call(OwnCall::ChildGraph, [Number(node), out(&mut child)]) => {
                    self.kernel_nodes(child)
                }
                _ => Vec::new(),
            }
        });
        kernels.collect()
    }

    /// The struct that describes a kernel node, as raw words.
    pub fn kernel_node(&self, node: u64) -> Option<[u64; 16]> {
        let mut raw = [0; 16];
        self.call(OwnCall::KernelNodeParams, [Number(node), out(&mut raw)]).then_some(raw)
    }

    /// The number of bytes from an address to the end of its allocation.
    pub fn size_from(&self, address: u64) -> u64 {
        let (mut base, mut size) = (0u64, 0u64);
        self.call(OwnCall::AddressRange, [out(&mut base), out(&mut size), Number(address)]);
        (base + size).saturating_sub(address)
    }

    /// Whether the runtime still has memory at this address.
    pub fn has_memory_at(&self, address: u64) -> bool {
        const MEMORY_TYPE: u64 = 2;
        self.call(OwnCall::PointerAttribute, [out(&mut 0u64), Number(MEMORY_TYPE), Number(address)])
    }

    /// Whether a module's variable is a `__managed__` one. This is always false where managed
    /// variables are found through a call of their own.
    pub fn is_managed(&self, address: u64) -> bool {
        const IS_MANAGED: u64 = 8;
        let mut managed = 0u64;
        if self.api.behaviour.managed_is_device_memory {
            let args = [out(&mut managed), Number(IS_MANAGED), Number(address)];
            self.call(OwnCall::PointerAttribute, args);
        }
        managed != 0
    }

    /// A kernel's module and name.
    pub fn origin_of(&self, kernel: u64) -> Option<(u64, Vec<u8>)> {
        let (mut module, mut name) = (0u64, 0u64);
        let is_found = self.call(OwnCall::KernelModule, [out(&mut module), Number(kernel)])
            && self.call(OwnCall::KernelName, [out(&mut name), Number(kernel)]);
        Some((module, is_found.then(|| CheckedMemory(name).text())??))
    }

    pub fn kernel_attribute(&self, kernel: u64, attribute: u64) -> u64 {
        let mut value = 0u32;
        self.call(OwnCall::KernelAttribute, [out(&mut value), Number(attribute), Number(kernel)]);
        value.into()
    }

    /// The sizes of a kernel's arguments. A module's kernel and a library's each have their own
    /// call.
    pub fn argument_sizes(&self, kernel: u64, is_library_kernel: bool) -> Option<Vec<usize>> {
        const PAST_THE_LAST: i32 = 1;
        let call = match is_library_kernel {
            true => OwnCall::LibraryKernelParam,
            false => OwnCall::ModuleKernelParam,
        };
        let mut sizes = Vec::new();
        loop {
            let (index, mut offset, mut size) = (sizes.len() as u64, 0usize, 0usize);
            let args = [Number(kernel), Number(index), out(&mut offset), out(&mut size)];
            match self.status_of(call, args)? {
                0 => sizes.push(size),
                PAST_THE_LAST => return Some(sizes),
                _ => return None,
            }
        }
    }
}
