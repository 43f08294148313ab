//! The image extension.

use super::{Answer, ERROR, INVALID_ARGUMENT, Status, always};

pub fn agent_info(attribute: u32, answer: Answer) -> Status {
    match attribute {
        // The image extension, without which the runtime cannot make pitched allocations.
        20 => answer.give::<[u8; 128]>(std::array::from_fn(|byte| if byte == 0 { 2 } else { 0 })),
        0x3000..=0x3002 | 0x3008..=0x300B => answer.give(16384u32), // image limits
        0x3003..=0x3006 => answer.give([16384u32; 2]),
        0x3007 => answer.give([16384u32; 3]),
        _ => INVALID_ARGUMENT,
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_system_extension_supported(_: u16, _: u16, _: u16, answer: Answer) -> Status {
    answer.give(false)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_agent_extension_supported(
    _extension: u16,
    _agent: u64,
    _major: u16,
    _minor: u16,
    answer: Answer,
) -> Status {
    answer.give(false)
}

always! { ERROR =>
    hsa_system_get_major_extension_table
    hsa_amd_image_create hsa_ext_image_create hsa_ext_image_create_with_layout
    hsa_ext_image_data_get_info hsa_ext_image_destroy hsa_ext_image_export hsa_ext_image_import
    hsa_ext_sampler_create hsa_ext_sampler_destroy
}
