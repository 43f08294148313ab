//! `libamdhip64`.

mod arrays;
mod copies;
mod descriptor;
mod devices;
mod graphs;
mod launches;
mod memory;
mod modules;
mod pools;
mod sharing;
mod streams;
mod textures;

pub use descriptor::{BEHAVIOUR, HIP};
pub use graphs::KernelNode;

use crate::table::Spec;

const FAMILIES: &[&[Spec]] = &[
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
    modules::LINKER,
    graphs::CALLS,
    graphs::QUERIES,
    pools::CALLS,
    pools::QUERIES,
    arrays::CALLS,
    arrays::QUERIES,
    textures::CALLS,
    textures::QUERIES,
    sharing::CALLS,
    sharing::QUERIES,
    sharing::REFUSED,
];

/// The exports that have C++ linkage.
const MANGLED: [&str; 5] = [
    "_Z22hipCreateSurfaceObjectPP13__hip_surfacePK15hipResourceDesc",
    "_Z23hipDestroySurfaceObjectP13__hip_surface",
    "_Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j",
    "_Z24hipHccModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_",
    "_ZN8hip_impl22hipLaunchKernelGGLImplEmRK4dim3S2_jP12ihipStream_tPPv",
];
