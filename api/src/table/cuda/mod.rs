//! The CUDA driver, which is where a HIP program for NVIDIA ends up.

mod arrays;
mod descriptor;
mod devices;
mod graphs;
mod kernels;
mod memory;
mod pools;
mod sharing;
mod streams;
mod textures;

pub use descriptor::CUDA;
pub use graphs::KernelNode;

use super::refused;
use crate::table::Spec;

/// Why the forms are refused that neither HIP's NVIDIA platform nor a framework can reach.
pub const UNREACHABLE: &str = "it is the 32-bit form of a call, which CUDA 3.2 replaced";

refused! {
    UNREACHABLE: cuCtxCreate cuModuleGetGlobal cuMemAlloc cuMemAllocPitch cuMemAllocHost cuMemFree
        cuMemHostGetDevicePointer cuArrayCreate cuArray3DCreate cuTexRefSetAddress cuTexRefSetAddress2D
        cuMemcpyHtoD cuMemcpyDtoH cuMemcpyDtoD cuMemcpyHtoDAsync cuMemcpyDtoHAsync cuMemcpyDtoDAsync
        cuMemcpyHtoA cuMemcpyAtoH cuMemcpyDtoA cuMemcpyAtoD cuMemcpyAtoA cuMemcpyHtoAAsync cuMemcpyAtoHAsync
        cuMemcpy2D cuMemcpy2DUnaligned cuMemcpy2DAsync cuMemcpy3D cuMemcpy3DAsync
        cuMemsetD8 cuMemsetD16 cuMemsetD32 cuMemsetD2D8 cuMemsetD2D16 cuMemsetD2D32;
}

const FAMILIES: &[&[Spec]] = &[
    devices::CALLS,
    devices::QUERIES,
    devices::REPORTS,
    devices::REFUSED,
    memory::CALLS,
    memory::QUERIES,
    streams::CALLS,
    streams::QUERIES,
    kernels::CALLS,
    kernels::QUERIES,
    kernels::BUILDERS,
    kernels::REFUSED,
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
    REFUSED,
];
