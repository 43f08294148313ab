//! The runtime that the program loaded, and the few calls that capture itself makes.
//!
//! ROCm up to 6 overwrites the thread's last error in every call, and ROCm 7 in every failed one.
//! So AMD's runtime is called only just before a call of the program or after one that succeeded,
//! and only in ways that succeed if that call does. If one fails all the same on ROCm 7, where the
//! error would stay, it is taken back. The CUDA driver has no last error.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_void};
use std::sync::OnceLock;

use hrr_api::{Abi, NULL_STREAM, Object, architecture_in, version_text};
use hrr_format::{Device, Platform};
use parking_lot::RwLock;

use crate::host;

pub struct Runtime {
    pub platform: Platform,
    pub abi: Abi,
    pub path: CString,
    handle: usize,
    found: RwLock<BTreeMap<CString, usize>>,
}

pub fn is_library_of(platform: Platform, path: &CStr) -> bool {
    let name = path.to_bytes().rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    name.starts_with(match platform {
        Platform::Amd => b"libamdhip64",
        Platform::Nvidia => b"libcuda.so",
    })
}

fn text(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned()
}

fn place<T: ?Sized>(value: &mut T) -> u64 {
    std::ptr::from_mut(value).cast::<u8>() as u64
}

pub type Work = Box<dyn FnOnce(bool) + Send>;

/// A stream as any thread can name it: with its context, if it needs one.
#[derive(Clone, Copy, PartialEq)]
pub struct StreamOf(u64, Option<u64>);

impl Runtime {
    pub fn loaded(platform: Platform) -> Option<&'static Self> {
        static LOADED: [OnceLock<Runtime>; 2] = [OnceLock::new(), OnceLock::new()];
        let slot = &LOADED[platform as usize];
        slot.get().or_else(|| {
            let (path, handle) = host::find_library(|path| is_library_of(platform, path))?;
            let mut runtime =
                Self { platform, abi: Abi::Cuda, path, handle, found: RwLock::default() };
            runtime.abi =
                Abi::of(|name| CString::new(name).is_ok_and(|name| runtime.symbol(&name) != 0));
            Some(slot.get_or_init(|| runtime))
        })
    }

    pub fn symbol(&self, name: &CStr) -> usize {
        let found = self.found.read().get(name).copied();
        found.unwrap_or_else(|| {
            let address = host::symbol(self.handle as *mut c_void, name);
            host::clear_loader_error();
            self.found.write().insert(name.into(), address);
            address
        })
    }

    /// The status, or `None` if the runtime lacks the function.
    fn call(&self, name: &CStr, args: [u64; 4]) -> Option<i32> {
        let had_no_error =
            self.abi == Abi::Rocm7 && self.invoke(c"hipPeekAtLastError", [0; 4]) == Some(0);
        let status = self.invoke(name, args)?;
        if had_no_error && status != 0 {
            self.invoke(c"hipGetLastError", [0; 4]);
        }
        Some(status)
    }

    fn invoke(&self, name: &CStr, [a, b, c, d]: [u64; 4]) -> Option<i32> {
        type Function = unsafe extern "C" fn(u64, u64, u64, u64) -> i32;
        // SAFETY: each caller in this file passes what the function's declaration asks for.
        unsafe {
            std::mem::transmute::<usize, Option<Function>>(self.symbol(name)).map(|f| f(a, b, c, d))
        }
    }

    fn pick(&self, amd: &'static CStr, nvidia: &'static CStr) -> &'static CStr {
        if self.platform == Platform::Amd { amd } else { nvidia }
    }

    /// The first device.
    pub fn describe(&self) -> Device {
        let (mut version, mut name) = (0i32, [0u8; 256]);
        self.call(
            self.pick(c"hipRuntimeGetVersion", c"cuDriverGetVersion"),
            [place(&mut version), 0, 0, 0],
        );
        self.call(
            self.pick(c"hipDeviceGetName", c"cuDeviceGetName"),
            [place(&mut name), 255, 0, 0],
        );
        let architecture = if self.platform == Platform::Amd {
            let mut properties = [0u64; 1024];
            self.call(self.abi.properties_call(), [place(&mut properties), 0, 0, 0]);
            architecture_in(&properties)
        } else {
            let (mut major, mut minor) = (0i32, 0i32);
            self.call(c"cuDeviceComputeCapability", [place(&mut major), place(&mut minor), 0, 0]);
            format!("sm_{major}{minor}")
        };
        Device {
            runtime_version: version_text(self.platform, version),
            name: text(&name),
            architecture,
            host_reaches_memory: self.platform == Platform::Amd && self.host_reaches_memory(),
        }
    }

    /// AMD only: whether the first device has a large BAR, or is an APU.
    fn host_reaches_memory(&self) -> bool {
        const IS_INTEGRATED: u64 = 16;
        const IS_LARGE_BAR: u64 = 10011;
        [IS_INTEGRATED, IS_LARGE_BAR].into_iter().any(|attribute| {
            let mut value = 0i32;
            self.call(c"hipDeviceGetAttribute", [place(&mut value), attribute, 0, 0]);
            value != 0
        })
    }

    /// Whether work on the stream goes into a graph, and does not run.
    pub fn is_capturing(&self, stream: u64) -> bool {
        let mut state = 0u32;
        self.call(
            self.pick(c"hipStreamIsCapturing", c"cuStreamIsCapturing"),
            [stream, place(&mut state), 0, 0],
        );
        state != 0
    }

    /// NVIDIA only: on AMD, "not ready" would become the last error.
    pub fn is_idle(&self, stream: u64) -> bool {
        self.call(c"cuStreamQuery", [stream, 0, 0, 0]) == Some(0)
    }

    /// Runs `work` when the stream gets here, and tells it whether all went well until then.
    pub fn when_reached(&self, stream: u64, work: impl FnOnce(bool) + Send + 'static) -> bool {
        extern "C" fn reached(_stream: u64, status: i32, work: Box<Work>) {
            work(status == 0);
        }
        let work = Box::into_raw(Box::<Work>::new(Box::new(work)));
        let name = self.pick(c"hipStreamAddCallback", c"cuStreamAddCallback");
        let queued =
            self.call(name, [stream, reached as *const () as u64, work as u64, 0]) == Some(0);
        if !queued {
            // SAFETY: the runtime refused the box, so it is still ours.
            drop(unsafe { Box::from_raw(work) });
        }
        queued
    }

    /// `None` for a default stream that only this thread can name.
    pub fn stream_of(&self, stream: u64) -> Option<StreamOf> {
        let mut context = 0u64;
        match stream {
            _ if !Object::Stream.is_constant(stream) => Some(StreamOf(stream, None)),
            NULL_STREAM
                if self.call(c"cuCtxGetCurrent", [place(&mut context), 0, 0, 0]) == Some(0) =>
            {
                Some(StreamOf(stream, Some(context)))
            }
            _ => None,
        }
    }

    /// As [`Self::when_reached`], from any thread.
    pub fn when_reached_of(&self, stream: StreamOf, work: impl FnOnce(bool) + Send + 'static) {
        let pushed = stream.1.map(|context| self.call(c"cuCtxPushCurrent_v2", [context, 0, 0, 0]));
        if pushed.is_none_or(|status| status == Some(0)) {
            self.when_reached(stream.0, work);
            pushed.inspect(|_| _ = self.call(c"cuCtxPopCurrent_v2", [place(&mut 0u64), 0, 0, 0]));
        }
    }

    /// The thread's device on AMD, and its context on NVIDIA.
    pub fn scope(&self) -> u64 {
        let mut scope = 0u64;
        self.call(self.pick(c"hipGetDevice", c"cuCtxGetCurrent"), [place(&mut scope), 0, 0, 0]);
        scope
    }

    pub fn has_scope(&self, scope: u64) -> bool {
        self.platform == Platform::Amd
            || self.call(c"cuCtxGetApiVersion", [scope, place(&mut 0u32), 0, 0]) == Some(0)
    }

    /// Runs `work` in another scope, and then goes back.
    pub fn within(&self, scope: u64, work: impl FnOnce() -> bool) -> bool {
        let (own, set) = (self.scope(), self.pick(c"hipSetDevice", c"cuCtxSetCurrent"));
        if scope == own {
            return work();
        }
        let is_done = self.call(set, [scope, 0, 0, 0]) == Some(0) && work();
        self.call(set, [own, 0, 0, 0]);
        is_done
    }

    pub fn synchronize(&self) -> bool {
        self.call(self.pick(c"hipDeviceSynchronize", c"cuCtxSynchronize"), [0; 4]) == Some(0)
    }

    pub fn download(&self, into: &mut [u8], from: u64) -> bool {
        self.call(
            self.pick(c"hipMemcpyDtoH", c"cuMemcpyDtoH_v2"),
            [place(into), from, into.len() as u64, 0],
        ) == Some(0)
    }

    /// AMD only: where a registered variable lies.
    pub fn address_of(&self, symbol: u64) -> Option<u64> {
        let mut address = 0;
        (self.call(c"hipGetSymbolAddress", [place(&mut address), symbol, 0, 0]) == Some(0))
            .then_some(address)
    }

    /// Pins memory of ours for every device.
    pub fn pin(&self, address: u64, len: u64) -> bool {
        self.call(self.pick(c"hipHostRegister", c"cuMemHostRegister_v2"), [address, len, 1, 0])
            == Some(0)
    }

    pub fn queue_download(&self, to: u64, from: u64, len: u64, stream: u64) -> bool {
        self.call(
            self.pick(c"hipMemcpyDtoHAsync", c"cuMemcpyDtoHAsync_v2"),
            [to, from, len, stream],
        ) == Some(0)
    }

    /// The kernel nodes of a graph, and of the graphs inside it.
    pub fn kernel_nodes(&self, graph: u64) -> Vec<u64> {
        const KERNEL: u32 = 0;
        const CHILD: u32 = 4;
        let (list, mut count) = (self.pick(c"hipGraphGetNodes", c"cuGraphGetNodes"), 0usize);
        self.call(list, [graph, 0, place(&mut count), 0]);
        let mut nodes = vec![0u64; count];
        if count > 0 {
            self.call(list, [graph, place(&mut nodes[..]), place(&mut count), 0]);
        }
        let kernels = nodes.into_iter().flat_map(|node| {
            let (mut kind, mut child) = (u32::MAX, 0u64);
            self.call(
                self.pick(c"hipGraphNodeGetType", c"cuGraphNodeGetType"),
                [node, place(&mut kind), 0, 0],
            );
            let graph_of =
                self.pick(c"hipGraphChildGraphNodeGetGraph", c"cuGraphChildGraphNodeGetGraph");
            // ROCm 5.2 counts the kinds from 1.
            match kind.wrapping_sub(u32::from(self.abi == Abi::EarlyRocm5)) {
                KERNEL => vec![node],
                CHILD if self.call(graph_of, [node, place(&mut child), 0, 0]) == Some(0) => {
                    self.kernel_nodes(child)
                }
                _ => Vec::new(),
            }
        });
        kernels.collect()
    }

    /// The struct that describes a kernel node.
    pub fn kernel_node(&self, node: u64) -> Option<[u64; 16]> {
        let (name, mut raw) =
            (self.pick(c"hipGraphKernelNodeGetParams", c"cuGraphKernelNodeGetParams_v2"), [0; 16]);
        (self.call(name, [node, place(&mut raw), 0, 0]) == Some(0)).then_some(raw)
    }

    /// The bytes from an address to the end of its allocation.
    pub fn size_from(&self, address: u64) -> u64 {
        let (mut base, mut size) = (0u64, 0u64);
        let name = self.pick(c"hipMemGetAddressRange", c"cuMemGetAddressRange_v2");
        self.call(name, [place(&mut base), place(&mut size), address, 0]);
        (base + size).saturating_sub(address)
    }

    /// NVIDIA only: a function's module and name.
    pub fn origin_of(&self, function: u64) -> Option<(u64, Vec<u8>)> {
        let (mut module, mut name) = (0u64, 0u64);
        let found = self.call(c"cuFuncGetModule", [place(&mut module), function, 0, 0]) == Some(0)
            && self.call(c"cuFuncGetName", [place(&mut name), function, 0, 0]) == Some(0);
        Some((module, found.then(|| crate::arguments::text(name))??))
    }

    /// NVIDIA only.
    pub fn kernel_attribute(&self, function: u64, attribute: u64) -> u64 {
        let mut value = 0u32;
        self.call(c"cuFuncGetAttribute", [place(&mut value), attribute, function, 0]);
        value.into()
    }

    /// NVIDIA only: whether the driver still has memory here.
    pub fn knows(&self, address: u64) -> bool {
        const MEMORY_TYPE: u64 = 2;
        self.call(c"cuPointerGetAttribute", [place(&mut 0u64), MEMORY_TYPE, address, 0]) == Some(0)
    }

    /// Whether a module's variable is a `__managed__` one. AMD's have a call of their own.
    pub fn is_managed(&self, address: u64) -> bool {
        const IS_MANAGED: u64 = 8;
        let mut managed = 0u64;
        if self.platform == Platform::Nvidia {
            self.call(c"cuPointerGetAttribute", [place(&mut managed), IS_MANAGED, address, 0]);
        }
        managed != 0
    }

    /// Repeats a successful look-up of a variable in a module, this time asking for its size.
    pub fn variable_size(&self, function: &str, module: u64, name: u64) -> Option<u64> {
        let (mut address, mut size) = (0u64, 0u64);
        self.call(
            &CString::new(function).ok()?,
            [place(&mut address), place(&mut size), module, name],
        );
        Some(size)
    }

    /// NVIDIA only. A handle is a module's function or a library's kernel, and each has its call.
    pub fn argument_sizes(&self, handle: u64, is_library_kernel: bool) -> Option<Vec<usize>> {
        const PAST_THE_LAST: i32 = 1;
        let name = if is_library_kernel { c"cuKernelGetParamInfo" } else { c"cuFuncGetParamInfo" };
        let mut sizes = Vec::new();
        loop {
            let (mut offset, mut size) = (0usize, 0usize);
            match self
                .call(name, [handle, sizes.len() as u64, place(&mut offset), place(&mut size)])?
            {
                0 => sizes.push(size),
                PAST_THE_LAST => return Some(sizes),
                _ => return None,
            }
        }
    }
}
