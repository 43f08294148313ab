//! The programs of the self-test. Each calls HIP as any program would, and checks its own results.
#![allow(unsafe_code)]

use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use hrr_api::Api;
use hrr_engine::tasks::self_test::{BAD_ADDRESS, Test};
use hrr_playback::{HostSlice, Library, Runtime, address_of};
use rustix::process::{Resource, Rlimit, setrlimit};

const KERNELS: &str = concat!(include_str!("kernels.hip"), "\0");
const COUNT: usize = 1000;
const BYTES: u64 = 4 * COUNT as u64;
const ALLOCATIONS: u64 = 100;

/// What the kernels in `kernels.hip` compute.
fn mix(value: u32) -> u32 {
    value.wrapping_mul(0x9E37_79B9).wrapping_add(1)
}

/// Compiles the kernels with hiprtc. Newer runtimes keep hiprtc in a library of its own, beside
/// them.
fn compile(hip: &Runtime, runtime: &Path, architecture: &str) -> anyhow::Result<Vec<u8>> {
    let names = ["libhiprtc.so.7", "libhiprtc.so.6", "libhiprtc.so"];
    let library = match hip.symbol("hiprtcCreateProgram") {
        Some(_) => runtime.into(),
        None => (names.iter().map(|name| runtime.with_file_name(name)).find(|path| path.is_file()))
            .context("there is no libhiprtc beside the runtime; install it")?,
    };
    let library = Library::open(&library)?;
    let call = |name: &str, words: &[u64]| {
        // SAFETY: each use below passes the arguments that hiprtc declares.
        let status = unsafe { library.call(name, words) };
        let status = status.with_context(|| format!("hiprtc lacks {name}"))? as i32;
        ensure!(
            status == 0,
            "{name} failed with {status}; see that the runtime's compiler is installed"
        );
        Ok(())
    };
    let option = format!("--offload-arch={architecture}\0");
    let (mut program, mut len, mut options) = (0u64, 0u64, [option.as_ptr()]);
    call(
        "hiprtcCreateProgram",
        &[
            address_of(&mut program),
            KERNELS.as_ptr() as u64,
            c"kernels.hip".as_ptr() as u64,
            0,
            0,
            0,
        ],
    )?;
    call("hiprtcCompileProgram", &[program, 1, address_of(&mut options)])?;
    call("hiprtcGetCodeSize", &[program, address_of(&mut len)])?;
    let mut code = vec![0u8; len as usize];
    call("hiprtcGetCode", &[program, code.as_mut_ptr() as u64]).map(|()| code)
}

struct Gpus {
    hip: Runtime,
    api: &'static Api,
    /// The kernels' module on each device.
    modules: Vec<u64>,
}

impl Gpus {
    fn call(&self, name: &'static str, words: &[u64]) -> anyhow::Result<()> {
        // SAFETY: each caller in this file passes the arguments that HIP declares.
        let status = unsafe { self.hip.call_by_name(name, words) };
        ensure!(status == 0, "{name} returned {}", self.api.status_name(status));
        Ok(())
    }

    /// For a call that stores a handle or an address through its first argument.
    fn make(&self, name: &'static str, rest: &[u64]) -> anyhow::Result<u64> {
        let mut made = 0u64;
        self.call(name, &[&[address_of(&mut made)], rest].concat()).map(|()| made)
    }

    fn upload<T>(&self, values: &[T]) -> anyhow::Result<u64> {
        let len = size_of_val(values) as u64;
        let buffer = self.make("hipMalloc", &[len])?;
        self.call("hipMemcpyHtoD", &[buffer, values.as_ptr() as u64, len]).map(|()| buffer)
    }

    fn download(&self, buffer: u64, count: usize) -> anyhow::Result<Vec<u32>> {
        let mut values = vec![0u32; count];
        self.call("hipMemcpyDtoH", &[values.as_mut_ptr() as u64, buffer, 4 * count as u64])
            .map(|()| values)
    }

    /// Both kernels take a pointer and a count.
    fn launch(
        &self,
        name: &str,
        mut pointer: u64,
        mut count: u64,
        stream: u64,
    ) -> anyhow::Result<()> {
        let (name, module) = (format!("{name}\0"), self.modules[self.hip.device() as usize]);
        let kernel = self.make("hipModuleGetFunction", &[module, name.as_ptr() as u64])?;
        let mut args = [address_of(&mut pointer), address_of(&mut count)];
        let shape = [count.div_ceil(64), 1, 1, 64, 1, 1];
        self.call(
            "hipModuleLaunchKernel",
            &[&[kernel], &shape[..], &[0, stream, address_of(&mut args), 0]].concat(),
        )
    }

    /// Buffers of 4 bytes to 6 MiB on each device in turn, of which every fifth is freed at once.
    fn allocations(&self) -> anyhow::Result<()> {
        let mut buffers = vec![Vec::new(); self.modules.len()];
        for (nth, device) in (0..ALLOCATIONS).zip((0..buffers.len()).cycle()) {
            let len = [4, 1000, 70_000, 1 << 20, 2 << 20, 3_000_000, 6 << 20][nth as usize % 7];
            self.call("hipSetDevice", &[device as u64])?;
            let buffer = self.make("hipMalloc", &[len])?;
            match nth % 5 {
                0 => self.call("hipFree", &[buffer])?,
                _ => buffers[device].push(buffer),
            }
        }
        for (device, own) in buffers.iter().enumerate() {
            self.call("hipSetDevice", &[device as u64])?;
            self.launch("number_buffers", self.upload(own)?, own.len() as u64, 0)?;
            for (index, buffer) in (0..).zip(own) {
                expect(&self.download(*buffer, 1)?, &[mix(index)])?;
            }
        }
        buffers.concat().into_iter().try_for_each(|buffer| self.call("hipFree", &[buffer]))
    }

    /// The host and a kernel take turns in the same memory, with no copy.
    fn pinned_memory(&self) -> anyhow::Result<()> {
        let start = self.make("hipHostMalloc", &[BYTES, 0])?;
        // SAFETY: the runtime has just allocated these bytes, and they are never freed.
        let pinned = unsafe { HostSlice::from_raw(start, BYTES) };
        for round in 0..3 {
            let values = ramp(round * 7);
            pinned.write(0, &values.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>());
            self.launch("mix_in_place", pinned.start(), COUNT as u64, 0)?;
            self.call("hipDeviceSynchronize", &[])?;
            let mut got = [[0; 4]; COUNT];
            pinned.read(0, got.as_flattened_mut());
            expect(&got.map(u32::from_le_bytes), &values.map(mix))?;
        }
        Ok(())
    }

    /// A launch is captured from a stream, and the graph runs twice.
    fn graph(&self) -> anyhow::Result<()> {
        let (buffer, stream) = (self.upload(&ramp(0))?, self.make("hipStreamCreate", &[])?);
        let mut graph = 0u64;
        self.call("hipStreamBeginCapture", &[stream, 0])?;
        self.launch("mix_in_place", buffer, COUNT as u64, stream)?;
        self.call("hipStreamEndCapture", &[stream, address_of(&mut graph)])?;
        let executable = self.make("hipGraphInstantiate", &[graph, 0, 0, 0])?;
        (0..2).try_for_each(|_| self.call("hipGraphLaunch", &[executable, stream]))?;
        self.call("hipStreamSynchronize", &[stream])?;
        expect(&self.download(buffer, COUNT)?, &ramp(0).map(mix).map(mix))
    }

    /// The runtime either aborts, or returns an error.
    fn fault(&self) -> anyhow::Result<()> {
        setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
        self.launch("mix_in_place", BAD_ADDRESS, 1, 0)?;
        self.call("hipDeviceSynchronize", &[])
    }
}

fn ramp(first: u32) -> [u32; COUNT] {
    std::array::from_fn(|index| first + index as u32)
}

fn expect(got: &[u32], wanted: &[u32]) -> anyhow::Result<()> {
    match got.iter().zip(wanted).find(|(got, wanted)| got != wanted) {
        Some((got, wanted)) => Err(anyhow!("the GPU computed {got:#x}, and the host {wanted:#x}")),
        None => Ok(()),
    }
}

/// Runs a program, on one device for each of `architectures`.
pub fn run(test: Test, runtime: &Path, architectures: &[String]) -> anyhow::Result<()> {
    let api = Api::of_symbol(b"hipInit").context("the table lacks HIP")?;
    let hip = Runtime::load(&[api], None, Some(runtime), None)?;
    let mut gpus = Gpus { hip, api, modules: Vec::new() };
    for (device, architecture) in (0..).zip(architectures) {
        gpus.call("hipSetDevice", &[device])?;
        // The runtime may keep a pointer to the code.
        let code = compile(&gpus.hip, runtime, architecture)?.leak();
        gpus.modules.push(gpus.make("hipModuleLoadData", &[code.as_ptr() as u64])?);
    }
    match test {
        Test::Placement | Test::SeveralDevices => gpus.allocations(),
        Test::PinnedMemory => gpus.pinned_memory(),
        Test::Graph => gpus.graph(),
        Test::Fault => gpus.fault(),
    }
}
