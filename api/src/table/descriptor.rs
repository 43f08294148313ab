//! An API as data: its library, its statuses, the calls that hrr makes itself, and the behaviour of
//! its runtime. Other crates ask a descriptor, and never which platform they are on.

use std::ffi::CStr;

use hrr_format::{Platform, Trace};

use crate::spec::Abi;
use crate::table::{Function, OwnCall, Spec, cuda, hip, hsa, nccl};

/// Exports of a runtime's library that are not GPU calls: how their names begin, and what they are.
pub const NOT_CALLS: [(&str, &str); 6] = [
    ("hiprtc", "the compiler, whose output is recorded when it is loaded"),
    ("amd_dbgapi_", "for the debugger"),
    ("cudbg", "for the debugger"),
    ("__gnu_", "the compiler's own helpers"),
    ("_init", "for the dynamic linker"),
    ("_fini", "for the dynamic linker"),
];

/// How messages and generated code refer to an API. The examples are HIP's.
#[derive(Debug)]
pub struct Words {
    /// `HIP`
    pub api: &'static str,
    /// `amd`
    pub label: &'static str,
    /// `AMD (HIP)`
    pub vendor_and_api: &'static str,
    /// `AMD's HIP runtime`
    pub runtime: &'static str,
    /// `AMD's runtime`
    pub short_runtime: &'static str,
    /// `libamdhip64`
    pub library: &'static str,
    /// How calls begin in the user's source: `hip`. A CUDA program is written against the CUDA
    /// runtime, though hrr records the driver.
    pub source_prefix: &'static str,
    /// `-lamdhip64`
    pub link_flag: &'static str,
    /// The next step for a user whose machine lacks the library.
    pub if_missing: &'static str,
    /// The next step for a user whose runtime finds no real GPU.
    pub if_no_device: &'static str,
}

/// How to ask a runtime for a device's architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArchitectureQuery {
    /// Call [`Abi::properties_call`], and search the result with [`crate::architecture_in`].
    Properties,
    /// Call [`OwnCall::ComputeCapability`]. The architecture is `sm_` and the two numbers.
    ComputeCapability,
    /// Ask the device's agent for the name of its instruction set.
    Agent,
}

/// The ways in which runtimes differ, as far as hrr must allow for them.
#[derive(Debug)]
pub struct Behaviour {
    pub runs_on_software_gpu: bool,
    /// The program writes packets into queues itself, and only signals order its work. There is no
    /// null stream, no current device and no callback in stream order. The `hrr-hsa` crate makes up
    /// for those.
    pub orders_by_signals: bool,
    /// A thread has a current context, not a current device. Memory ends with its context, and a
    /// trace does not say which device a context is on.
    pub has_contexts: bool,
    /// Destroying a stream waits for the stream's work.
    pub destroying_a_stream_waits: bool,
    /// An event is unusable once the stream that recorded it is destroyed.
    pub events_point_to_their_stream: bool,
    /// During a replay, a GPU fault aborts the process, even if the program was given a status.
    pub aborts_on_fault: bool,
    /// A code object's metadata gives the sizes of its kernels' arguments. Otherwise only the
    /// driver knows them.
    pub code_describes_arguments: bool,
    /// The runtime loads PTX, so hrr can run kernels of its own with no compiler.
    pub compiles_ptx: bool,
    /// The runtime reads a code object after the call that loaded it has returned.
    pub keeps_pointer_to_image: bool,
    /// The vendor's libraries get kernel handles through interfaces that capture cannot see.
    pub has_private_kernel_lookup: bool,
    /// Managed memory counts as device memory: a blocking copy need not wait for it, and a managed
    /// variable is looked up like any other.
    pub managed_is_device_memory: bool,
    /// The kernel driver follows changes to the page tables of pinned memory. Write-protecting
    /// such memory stops the process's queues, and later stores may go unseen.
    pub driver_follows_page_protection: bool,
    /// Mapping virtual memory is work on the null stream, and waits for that stream.
    pub maps_on_null_stream: bool,
    /// The virtual memory calls can map pinned host memory, so replay can choose its address.
    pub can_map_pinned_memory: bool,
    /// The runtime takes addresses as it starts, so replay must hold the recorded ones before
    /// then. Each span is reserved apart. Otherwise one reservation covers them all.
    pub reserves_before_start: bool,
    pub architecture_query: ArchitectureQuery,
    /// The most blocks that a grid may have on each axis.
    pub max_grid: [u64; 3],
    /// The most shared memory that a block may have on a chip, if the chip alone decides that.
    pub max_shared_memory: fn(&str) -> Option<u64>,
    /// If [`OwnCall::DeviceAttribute`] gives a nonzero value for one of these, the host can load
    /// and store device memory directly.
    pub host_access_attributes: &'static [u64],
    /// The statuses of calls made before the runtime has started, or after it has shut down.
    pub statuses_outside_life: &'static [i32],
}

/// Asks whether a library exports a name.
type Exports<'a> = &'a dyn Fn(&str) -> bool;

#[derive(Debug)]
pub struct Api {
    /// The vendor, which is what a trace stores.
    pub platform: Platform,
    pub words: Words,
    pub behaviour: Behaviour,
    /// How the file name of any copy of the library begins.
    pub library_prefix: &'static str,
    /// How the file name begins of a Python wheel's copy, which has a hash in its name.
    pub wheel_prefix: Option<&'static str>,
    pub(super) file_names: fn(Option<&str>) -> Vec<String>,
    pub(super) families: &'static [&'static [Spec]],
    /// Entries that are no exports: what a program does through this API with no call.
    pub(super) records: &'static [Spec],
    /// Exports with no entry of their own, such as the per-thread forms of calls.
    pub(super) other_exports: &'static str,
    /// A call's name is one of these, followed by a capital letter unless it ends in `_`.
    pub(super) symbol_prefixes: &'static [&'static str],
    pub(super) mangled_exports: &'static [&'static str],
    /// How the calls begin that return pointers to other calls.
    pub(super) lookup_prefixes: &'static [&'static str],
    pub(super) internal_kernel_prefix: Option<&'static str>,
    /// How the file names of the vendor's libraries begin, such as those for BLAS and FFTs.
    pub(super) vendor_libraries: &'static [&'static str],
    pub(super) own_calls: &'static [(OwnCall, &'static CStr)],
    pub(super) statuses: &'static [(i32, &'static str)],
    pub(super) abi_of_exports: fn(Exports) -> Abi,
    pub(super) abi_of_version: fn(&str) -> Abi,
    pub(super) version_text: fn(i32) -> String,
}

impl PartialEq for Api {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Api {
    pub const COUNT: usize = Self::ALL.len() + Self::COLLECTIVES.len();
    /// The runtimes.
    pub const ALL: [&'static Self; 3] = [&hip::HIP, &cuda::CUDA, &hsa::HSA];
    /// The libraries of collectives, which run on those.
    pub const COLLECTIVES: [&'static Self; 2] = [&nccl::NCCL, &nccl::RCCL];

    pub(super) fn every() -> impl Iterator<Item = &'static Self> {
        Self::ALL.into_iter().chain(Self::COLLECTIVES)
    }

    #[inline]
    pub fn is_for_collectives(&self) -> bool {
        Self::COLLECTIVES.contains(&self)
    }

    /// The library of collectives that a file is, or is a plug-in of, going by its name.
    pub fn collectives_of_file(name: &[u8]) -> Option<&'static Self> {
        Self::COLLECTIVES.into_iter().find(|api| name.starts_with(api.library_prefix.as_bytes()))
    }

    /// Whether a kernel is one of those libraries' own, going by its symbol.
    pub fn is_kernel_of_collectives(name: &[u8]) -> bool {
        let plain = name.strip_prefix(b"_Z").unwrap_or(name);
        let plain = &plain[plain.iter().take_while(|it| it.is_ascii_digit()).count()..];
        let starts = ["ncclDevKernel", "ncclKernel", "ncclSymkDevKernel", "rccl_main_kernel"];
        starts.iter().any(|start| plain.starts_with(start.as_bytes()))
    }

    /// The call that an export of this API's library stands for, if any. NCCL exports each call a
    /// second time for profilers, with a `p` before its name.
    pub fn call_of_export<'a>(&self, name: &'a [u8]) -> Option<&'a [u8]> {
        let name = name.strip_prefix(b"p").filter(|_| self.is_for_collectives()).unwrap_or(name);
        self.has_symbol(name).then_some(name)
    }

    fn has_symbol(&self, name: &[u8]) -> bool {
        let follows = |prefix: &&str| {
            let rest = name.strip_prefix(prefix.as_bytes());
            rest.and_then(<[u8]>::first)
                .is_some_and(|it| it.is_ascii_uppercase() || prefix.ends_with('_'))
        };
        self.symbol_prefixes.iter().any(follows)
            || self.mangled_exports.iter().any(|mangled| mangled.as_bytes() == name)
    }

    /// The names of its entries.
    pub fn entries(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.specs().map(|spec| spec.name)
    }

    /// A platform's main API. A trace may also hold calls of the API that this one runs on.
    #[inline]
    pub fn of(platform: Platform) -> &'static Self {
        match platform {
            Platform::Amd => &hip::HIP,
            Platform::Nvidia => &cuda::CUDA,
        }
    }

    /// The APIs whose calls a trace holds, the main one first. There is always at least one.
    pub fn all_of(trace: &Trace) -> Vec<&'static Self> {
        let (mut all, main) = (Self::ALL.to_vec(), Self::of(trace.header.process.platform));
        let owner =
            |name: &String| Self::of_symbol(name.as_bytes()).or_else(|| Function::named(name)?.api);
        let is_called = |api| trace.functions().iter().any(|name| owner(name) == Some(api));
        all.retain(|api| api.platform == main.platform && is_called(api));
        if all.is_empty() { vec![main] } else { all }
    }

    /// The first of [`Self::all_of`].
    pub fn of_trace(trace: &Trace) -> &'static Self {
        Self::all_of(trace)[0]
    }

    /// Whether this is [`Self::of`] its platform.
    pub fn is_main(&self) -> bool {
        self == Self::of(self.platform)
    }

    /// The runtime that a symbol of this name could belong to.
    pub fn of_symbol(name: &[u8]) -> Option<&'static Self> {
        Self::ALL.into_iter().find(|api| api.has_symbol(name))
    }

    /// A call's name without the prefix of its API: `Memcpy` for `hipMemcpy` and for `cuMemcpy`.
    pub fn without_prefix(name: &str) -> &str {
        let mut prefixes = Self::ALL.into_iter().flat_map(|api| api.symbol_prefixes);
        prefixes.find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name)
    }

    /// The API that the library at this path implements, going by its file name.
    pub fn of_library(path: &[u8]) -> Option<&'static Self> {
        let name = path.rsplit(|byte| *byte == b'/').next()?;
        Self::ALL.into_iter().find(|api| name.starts_with(api.library_prefix.as_bytes()))
    }

    /// The API that a library implements, going by its exports.
    pub fn of_exports(exports: impl Fn(&str) -> bool) -> Option<&'static Self> {
        Self::ALL.into_iter().find(|api| api.own_name(OwnCall::Init).is_some_and(&exports))
    }

    /// A number below [`Self::COUNT`], for state that is kept for each API.
    pub fn index(&self) -> usize {
        Self::every().position(|api| api == self).expect("every descriptor is listed")
    }

    /// The file names to look for, the best first. `preferred` is a recorded runtime's version.
    pub fn file_names(&self, preferred: Option<&str>) -> Vec<String> {
        (self.file_names)(preferred)
    }

    /// The symbol of a call that hrr makes itself, or `None` if this API has no such call.
    pub fn own(&self, call: OwnCall) -> Option<&'static CStr> {
        let at = self.own_calls.binary_search_by_key(&(call as u8), |(it, _)| *it as u8);
        at.ok().map(|at| self.own_calls[at].1)
    }

    pub fn own_name(&self, call: OwnCall) -> Option<&'static str> {
        self.own(call)?.to_str().ok()
    }

    /// The table's entry for a call that hrr makes itself.
    pub fn own_function(&self, call: OwnCall) -> Option<Function> {
        Function::named(self.own_name(call)?)
    }

    /// Whether the call of this name takes a name and a place, and stores a pointer to a call there.
    pub fn looks_up_calls(&self, name: &str) -> bool {
        self.lookup_prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    /// Whether a file, by its name, is one of the vendor's libraries that launch kernels.
    pub fn is_vendor_library(&self, name: &[u8]) -> bool {
        self.vendor_libraries.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
    }

    /// Whether a kernel is the runtime's own, such as the one behind a copy or a fill.
    pub fn is_internal_kernel(&self, name: &str) -> bool {
        self.internal_kernel_prefix.is_some_and(|prefix| name.starts_with(prefix))
    }

    /// The ABI of a loaded runtime. Its exports tell, so no call into it is needed.
    pub fn abi_of_exports(&self, exports: impl Fn(&str) -> bool) -> Abi {
        (self.abi_of_exports)(&exports)
    }

    /// The ABI of the runtime whose version a trace gives.
    pub fn abi_of_version(&self, version: &str) -> Abi {
        (self.abi_of_version)(version)
    }

    /// The failures of a platform's APIs have different numbers, so this knows them all.
    pub fn status_name(&self, status: i32) -> String {
        let others = Self::ALL.into_iter().filter(|it| it.platform == self.platform);
        let mut all = self.statuses.iter().chain(others.flat_map(|it| it.statuses));
        let known = all.find(|(code, _)| *code == status);
        known.map_or_else(|| format!("error {status}"), |(_, name)| (*name).into())
    }

    /// The result of [`OwnCall::RuntimeVersion`], as people write it.
    pub fn version_text(&self, version: i32) -> String {
        (self.version_text)(version)
    }

    pub(super) fn specs(&self) -> impl Iterator<Item = &'static Spec> + use<> {
        self.families.iter().copied().flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn own_calls_are_in_order_and_in_the_table() {
        for api in Api::ALL {
            assert!(api.own_calls.is_sorted_by(|a, b| (a.0 as u8) < b.0 as u8));
            for (call, symbol) in api.own_calls {
                let function = api.own_function(*call).unwrap_or_else(|| panic!("{symbol:?}"));
                let owner = Api::of_symbol(symbol.to_bytes());
                assert!(owner == Some(api) || function.host_record_kind().is_some(), "{symbol:?}");
            }
        }
    }

    #[test]
    fn an_api_is_told_by_symbol_library_or_exports() {
        let [hip, cuda, hsa] = Api::ALL.map(Some);
        assert!(Api::of_symbol(b"hsa_init") == hsa);
        assert!(Api::of_symbol(b"__hipRegisterVar") == hip);
        assert!(Api::of_symbol(b"cuInit") == cuda);
        assert!(
            Api::of_symbol(b"cudaMalloc").is_none() && Api::of_symbol(b"hiprtcVersion").is_none()
        );
        assert!(Api::of_library(b"/site/torch.libs/libamdhip64-1a2b.so.6") == hip);
        assert!(Api::of_library(b"libcuda.so.1") == cuda);
        assert!(Api::of_library(b"/libcuda.so/libcudart.so.12").is_none());
        assert!(Api::of_exports(|name| name == "cuInit") == cuda);
        assert!(Api::of_exports(|_| false).is_none());
    }

    #[test]
    fn statuses_and_versions_are_written_as_the_vendor_does() {
        let [hip, cuda, _] = Api::ALL;
        assert_eq!(hip.status_name(0x1008), "HSA_STATUS_ERROR_OUT_OF_RESOURCES");
        assert_eq!(hip.status_name(9), "hipErrorInvalidConfiguration");
        assert_eq!(cuda.status_name(9), "error 9");
        assert_eq!(cuda.status_name(700), "CUDA_ERROR_ILLEGAL_ADDRESS");
        assert_eq!(hip.version_text(60_342_134), "6.3.42134");
        assert_eq!(cuda.version_text(12_040), "12.4");
        assert_eq!(hip.abi_of_version("5.2.21153"), Abi::EarlyRocm5);
    }
}
