//! The runtime that the program loaded, and the few calls that capture itself makes.
//!
//! ROCm up to 6 overwrites the thread's last error in every call, and ROCm 7 in every failed one.
//! So AMD's runtime is called only after a call of the program succeeded, and only in ways that
//! succeed too. The CUDA driver has no last error.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::sync::OnceLock;

use hrr_api::{Dialect, version_text};
use hrr_format::{Device, Platform};

use crate::host;

pub struct Runtime {
    pub platform: Platform,
    pub dialect: Dialect,
    pub path: CString,
    handle: usize,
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

type Work = Box<dyn FnOnce(bool) + Send>;

impl Runtime {
    pub fn loaded(platform: Platform) -> Option<&'static Self> {
        static LOADED: [OnceLock<Runtime>; 2] = [OnceLock::new(), OnceLock::new()];
        let slot = &LOADED[platform as usize];
        slot.get().or_else(|| {
            let (path, handle) = host::find_library(|path| is_library_of(platform, path))?;
            let mut runtime = Self { platform, dialect: Dialect::Cuda, path, handle };
            runtime.dialect =
                Dialect::of(|name| CString::new(name).is_ok_and(|name| runtime.symbol(&name) != 0));
            Some(slot.get_or_init(|| runtime))
        })
    }

    pub fn symbol(&self, name: &CStr) -> usize {
        let address = host::symbol(self.handle as *mut c_void, name);
        host::clear_loader_error();
        address
    }

    /// The status, or `None` if the runtime lacks the function.
    fn call(&self, name: &CStr, [a, b, c, d]: [u64; 4]) -> Option<i32> {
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
            // The struct's layout changes, but only one field after the name holds such text.
            let mut properties = [0u64; 1024];
            let function = match self.dialect {
                Dialect::Rocm5 => c"hipGetDeviceProperties",
                _ => c"hipGetDevicePropertiesR0600",
            };
            self.call(function, [place(&mut properties), 0, 0, 0]);
            let bytes = properties.map(u64::to_le_bytes);
            let bytes = &bytes.as_flattened()[name.len()..];
            let start = bytes.windows(3).position(|start| start == b"gfx");
            start.map(|at| text(&bytes[at..])).unwrap_or_default()
        } else {
            let (mut major, mut minor) = (0i32, 0i32);
            self.call(c"cuDeviceComputeCapability", [place(&mut major), place(&mut minor), 0, 0]);
            format!("sm_{major}{minor}")
        };
        Device {
            runtime_version: version_text(self.platform, version),
            name: text(&name),
            architecture,
        }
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
        self.call(name, [stream, reached as *const () as u64, work as u64, 0]) == Some(0)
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
