//! `libamdhip64`.

mod copies;
mod devices;
mod launches;
mod memory;
mod modules;
mod streams;

use crate::Spec;

pub const FAMILIES: &[&[Spec]] = &[
    devices::CALLS,
    devices::QUERIES,
    devices::HELPERS,
    memory::CALLS,
    memory::QUERIES,
    copies::CALLS,
    streams::CALLS,
    streams::QUERIES,
    modules::CALLS,
    modules::QUERIES,
    launches::CALLS,
    launches::QUERIES,
];

/// The exports that have C++ linkage.
pub const MANGLED: [&str; 5] = [
    "_Z22hipCreateSurfaceObjectPP13__hip_surfacePK15hipResourceDesc",
    "_Z23hipDestroySurfaceObjectP13__hip_surface",
    "_Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j",
    "_Z24hipHccModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_",
    "_ZN8hip_impl22hipLaunchKernelGGLImplEmRK4dim3S2_jP12ihipStream_tPPv",
];
