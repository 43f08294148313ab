//! The runtime itself, its agents, and the extensions for images and profiling.

use crate::table::words::*;

const IMAGES: &str = "hrr does not replay HSA's images and samplers";
const HOST_FUNCTION: &str = "it has the runtime call a function of the program";

calls! {
    hsa_amd_coherency_set_type(agent: AgentId, kind: Uint) => [Sets];
    hsa_amd_agent_set_async_scratch_limit(agent: AgentId, limit: Size) => [Sets];
}

// A replay starts the runtime itself, and never shuts it down.
queries! { QUERIES -> Status:
    hsa_init hsa_shut_down hsa_status_string hsa_system_get_info hsa_extension_get_name
    hsa_system_extension_supported hsa_system_major_extension_supported
    hsa_system_get_extension_table hsa_system_get_major_extension_table
    hsa_iterate_agents hsa_agent_get_info hsa_agent_extension_supported
    hsa_agent_major_extension_supported hsa_agent_get_exception_policies
    hsa_agent_iterate_caches hsa_cache_get_info hsa_amd_coherency_get_type
    hsa_agent_iterate_isas hsa_isa_compatible hsa_isa_from_name hsa_isa_get_exception_policies
    hsa_isa_get_info hsa_isa_get_info_alt hsa_isa_get_round_method hsa_isa_iterate_wavefronts
    hsa_wavefront_get_info hsa_amd_enable_logging hsa_amd_register_system_event_handler

    hsa_amd_image_get_info_max_dim hsa_ext_image_get_capability
    hsa_ext_image_get_capability_with_layout hsa_ext_image_data_get_info
    hsa_ext_image_data_get_info_with_layout

    hsa_amd_profiling_async_copy_enable hsa_amd_profiling_set_profiler_enabled
    hsa_amd_profiling_get_async_copy_time hsa_amd_profiling_get_dispatch_time
    hsa_amd_profiling_convert_tick_to_system_domain
    hsa_amd_spm_acquire hsa_amd_spm_release hsa_amd_spm_set_dest_buffer
    hsa_ven_amd_pcs_create hsa_ven_amd_pcs_create_from_id hsa_ven_amd_pcs_destroy
    hsa_ven_amd_pcs_flush hsa_ven_amd_pcs_iterate_configuration hsa_ven_amd_pcs_start
    hsa_ven_amd_pcs_stop
}

refused! {
    IMAGES:
        hsa_amd_image_create hsa_ext_image_create hsa_ext_image_create_with_layout
        hsa_ext_image_destroy hsa_ext_image_clear hsa_ext_image_copy hsa_ext_image_export
        hsa_ext_image_import hsa_ext_sampler_create hsa_ext_sampler_create_v2 hsa_ext_sampler_destroy;
    HOST_FUNCTION: hsa_amd_async_function;
}
