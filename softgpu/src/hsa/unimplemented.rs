//! The functions of ROCm 7.2's HSA library that the software GPU does not implement.
//!
//! A runtime binds all its imports when it is loaded, so each must exist even if it is never
//! called. One that is called says so by name, and never reports success.

use std::sync::Once;

use super::{ERROR, Status};

fn report(name: &str) {
    let message =
        format!("hrr: the software GPU lacks {name}; this needs a real GPU (--gpu real)\n");
    eprint!("{message}");
}

fn fail(name: &str, reported: &Once) -> Status {
    reported.call_once(|| report(name));
    ERROR
}

/// For a function that returns no status, and so has no way to fail.
fn abort(name: &str, _: &Once) -> Status {
    report(name);
    std::process::abort()
}

macro_rules! unimplemented_functions {
    ($refuse:ident: $($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> Status {
            static REPORTED: Once = Once::new();
            $refuse(stringify!($name), &REPORTED)
        }
    )*};
}

unimplemented_functions! { fail:
    hsa_agent_get_exception_policies hsa_agent_iterate_caches hsa_agent_major_extension_supported
    hsa_amd_ais_file_read hsa_amd_ais_file_write hsa_amd_async_function hsa_amd_coherency_get_type
    hsa_amd_deregister_deallocation_callback hsa_amd_enable_logging hsa_amd_image_create
    hsa_amd_image_get_info_max_dim hsa_amd_interop_map_buffer hsa_amd_interop_unmap_buffer
    hsa_amd_ipc_signal_attach hsa_amd_ipc_signal_create hsa_amd_memory_migrate
    hsa_amd_memory_pool_can_migrate hsa_amd_pointer_info_set_userdata hsa_amd_portable_close_dmabuf
    hsa_amd_portable_export_dmabuf_v2 hsa_amd_profiling_convert_tick_to_system_domain
    hsa_amd_queue_cu_get_mask hsa_amd_queue_get_info hsa_amd_register_deallocation_callback
    hsa_amd_spm_acquire hsa_amd_spm_release hsa_amd_spm_set_dest_buffer hsa_amd_svm_attributes_get
    hsa_amd_svm_attributes_set hsa_amd_svm_prefetch_async
    hsa_amd_vmem_get_alloc_properties_from_handle hsa_cache_get_info hsa_code_object_get_info
    hsa_code_object_get_symbol hsa_code_object_get_symbol_from_name hsa_code_object_iterate_symbols
    hsa_code_object_reader_create_from_file hsa_code_object_serialize hsa_code_symbol_get_info
    hsa_executable_get_info hsa_executable_global_variable_define
    hsa_executable_iterate_agent_symbols hsa_executable_iterate_program_symbols
    hsa_executable_load_program_code_object hsa_executable_readonly_variable_define
    hsa_executable_validate_alt hsa_ext_image_clear hsa_ext_image_copy
    hsa_ext_image_data_get_info_with_layout hsa_ext_image_export hsa_ext_image_get_capability
    hsa_ext_image_get_capability_with_layout hsa_ext_image_import hsa_ext_program_add_module
    hsa_ext_program_create hsa_ext_program_destroy hsa_ext_program_finalize hsa_ext_program_get_info
    hsa_ext_program_iterate_modules hsa_extension_get_name hsa_isa_compatible hsa_isa_from_name
    hsa_isa_get_exception_policies hsa_isa_get_info hsa_isa_get_round_method
    hsa_isa_iterate_wavefronts hsa_queue_inactivate hsa_signal_group_create hsa_signal_group_destroy
    hsa_signal_group_wait_any_relaxed hsa_signal_group_wait_any_scacquire hsa_soft_queue_create
    hsa_system_get_extension_table hsa_system_major_extension_supported hsa_ven_amd_pcs_create
    hsa_ven_amd_pcs_create_from_id hsa_ven_amd_pcs_destroy hsa_ven_amd_pcs_flush
    hsa_ven_amd_pcs_iterate_configuration hsa_ven_amd_pcs_start hsa_ven_amd_pcs_stop
    hsa_wavefront_get_info
}

unimplemented_functions! { abort:
    hsa_amd_signal_wait_all hsa_amd_signal_wait_any hsa_queue_cas_write_index_acq_rel
    hsa_queue_cas_write_index_acquire hsa_queue_cas_write_index_relaxed
    hsa_queue_cas_write_index_release hsa_queue_cas_write_index_scacq_screl
    hsa_queue_cas_write_index_scacquire hsa_queue_cas_write_index_screlease
    hsa_queue_store_read_index_relaxed hsa_queue_store_read_index_release
    hsa_queue_store_read_index_screlease hsa_queue_store_write_index_relaxed
    hsa_queue_store_write_index_release hsa_queue_store_write_index_screlease hsa_signal_and_acq_rel
    hsa_signal_and_acquire hsa_signal_and_relaxed hsa_signal_and_release hsa_signal_and_scacq_screl
    hsa_signal_and_scacquire hsa_signal_and_screlease hsa_signal_cas_acq_rel hsa_signal_cas_acquire
    hsa_signal_cas_relaxed hsa_signal_cas_release hsa_signal_cas_scacq_screl
    hsa_signal_cas_scacquire hsa_signal_cas_screlease hsa_signal_exchange_acq_rel
    hsa_signal_exchange_acquire hsa_signal_exchange_relaxed hsa_signal_exchange_release
    hsa_signal_exchange_scacq_screl hsa_signal_exchange_scacquire hsa_signal_exchange_screlease
    hsa_signal_or_acq_rel hsa_signal_or_acquire hsa_signal_or_relaxed hsa_signal_or_release
    hsa_signal_or_scacq_screl hsa_signal_or_scacquire hsa_signal_or_screlease hsa_signal_xor_acq_rel
    hsa_signal_xor_acquire hsa_signal_xor_relaxed hsa_signal_xor_release hsa_signal_xor_scacq_screl
    hsa_signal_xor_scacquire hsa_signal_xor_screlease
}
