//! A loaded HSA runtime, and calls into it.
#![allow(unsafe_code)]

pub const SUCCESS: i32 = 0;
pub const ERROR: i32 = 0x1000;

macro_rules! functions {
    ($($name:ident)*) => {
        /// The functions that hrr calls.
        #[allow(non_camel_case_types, clippy::enum_variant_names)]
        #[derive(Clone, Copy)]
        pub enum Function { $($name),* }
        const NAMES: &[&str] = &[$(stringify!($name)),*];
    };
}

functions! {
    hsa_init hsa_system_get_info hsa_iterate_agents hsa_agent_get_info hsa_agent_iterate_isas hsa_isa_get_info_alt
    hsa_amd_agent_iterate_memory_pools hsa_amd_memory_pool_get_info hsa_amd_agent_memory_pool_get_info
    hsa_amd_memory_pool_allocate hsa_amd_memory_pool_free hsa_memory_allocate hsa_memory_free
    hsa_amd_agents_allow_access hsa_amd_memory_lock hsa_amd_memory_lock_to_pool hsa_amd_memory_unlock
    hsa_memory_copy hsa_amd_memory_fill hsa_amd_memory_async_copy hsa_amd_memory_async_copy_on_engine
    hsa_amd_memory_async_copy_rect hsa_amd_vmem_address_reserve hsa_amd_vmem_address_free hsa_amd_vmem_handle_create
    hsa_amd_vmem_handle_release hsa_amd_vmem_map hsa_amd_vmem_unmap hsa_amd_vmem_set_access hsa_signal_create
    hsa_signal_load_scacquire hsa_signal_store_screlease hsa_signal_wait_scacquire hsa_queue_create
    hsa_queue_destroy hsa_queue_add_write_index_relaxed hsa_queue_load_read_index_scacquire
    hsa_amd_profiling_set_profiler_enabled hsa_amd_profiling_get_dispatch_time
    hsa_code_object_reader_create_from_memory hsa_executable_create_alt hsa_executable_load_agent_code_object
    hsa_executable_freeze hsa_executable_iterate_symbols hsa_executable_get_symbol_by_name
    hsa_executable_symbol_get_info
}
use Function::*;

pub struct Hsa {
    /// The address of each [`Function`], or 0 if the runtime lacks it.
    functions: Vec<usize>,
}

/// A callback of the functions that iterate, whose data is the list that it adds to.
extern "C" fn collect(handle: u64, all: &mut Vec<u64>) -> i32 {
    all.push(handle);
    SUCCESS
}

impl Hsa {
    /// # Safety
    /// `address_of` must give the address of the function of that name in a library that stays loaded,
    /// or 0.
    pub unsafe fn new(address_of: impl Fn(&str) -> usize) -> Self {
        Self { functions: NAMES.iter().copied().map(address_of).collect() }
    }

    /// Returns the function's result, or [`ERROR`] if the runtime lacks it.
    ///
    /// # Safety
    /// `words` must be valid arguments for the function.
    pub(crate) unsafe fn result(&self, function: Function, words: &[u64]) -> u64 {
        type Any = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> u64;
        let [a, b, c, d, e, f, g, h, i, j] = std::array::from_fn(|at| *words.get(at).unwrap_or(&0));
        // SAFETY: the caller vouches for the arguments, and a function ignores those beyond its own.
        unsafe {
            std::mem::transmute::<usize, Option<Any>>(self.functions[function as usize])
                .map_or(ERROR as u64, |function| function(a, b, c, d, e, f, g, h, i, j))
        }
    }

    /// [`Self::result`] for a function that returns a status.
    ///
    /// # Safety
    /// As for that.
    pub(crate) unsafe fn call(&self, function: Function, words: &[u64]) -> i32 {
        // SAFETY: the caller's promise.
        unsafe { self.result(function, words) as i32 }
    }

    /// Calls a function whose arguments are handles and numbers, and then a place for up to 8 bytes.
    pub(crate) fn get(&self, function: Function, numbers: &[u64]) -> Option<u64> {
        let mut result = 0u64;
        // SAFETY: the only pointer leads to `result`.
        let status = unsafe { self.call(function, &[numbers, &[&raw mut result as u64]].concat()) };
        (status == SUCCESS).then_some(result)
    }

    /// Asks an object for an attribute that is text, of at most `len` bytes.
    pub(crate) fn text(
        &self,
        function: Function,
        [object, attribute]: [u64; 2],
        len: u64,
    ) -> Vec<u8> {
        let mut text = vec![0u8; len as usize + 1];
        // SAFETY: the buffer has room for the text and a terminator.
        unsafe { self.call(function, &[object, attribute, text.as_mut_ptr() as u64]) };
        text.into_iter().take_while(|byte| *byte != 0).collect()
    }

    /// The handles that a function iterates over. `owner` is its first argument, if it has one.
    pub(crate) fn list(&self, function: Function, owner: &[u64]) -> Vec<u64> {
        let mut all = Vec::new();
        let visitor = [collect as *const () as u64, &raw mut all as u64];
        // SAFETY: the function calls the visitor with each handle and the list.
        unsafe { self.call(function, &[owner, &visitor].concat()) };
        all
    }

    /// The value of a signal, which must be alive.
    pub fn signal_value(&self, signal: u64) -> i64 {
        // SAFETY: the argument is a handle.
        unsafe { self.result(hsa_signal_load_scacquire, &[signal]) }.cast_signed()
    }

    /// How many packets a live queue has taken from its ring.
    pub fn packets_taken(&self, queue: u64) -> u64 {
        // SAFETY: the argument is a handle.
        unsafe { self.result(hsa_queue_load_read_index_scacquire, &[queue]) }
    }

    /// The version of AMD's extensions or, from a runtime too old to tell that, of the standard. The
    /// major number is in the upper half.
    pub fn version(&self) -> i32 {
        let pair = |first| {
            let [major, minor] = [first, first + 1].map(|it| self.get(hsa_system_get_info, &[it]));
            Some((major? << 16 | minor?) as i32)
        };
        pair(0x207).or_else(|| pair(0)).unwrap_or(0)
    }
}
