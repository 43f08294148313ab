//! Every way to launch a kernel.

use super::graphs::HipLaunchAttribute;
use crate::table::words::*;

structs! {
    Launch { kernel: Kernel, grid: Dim3, block: Dim3, args: KernelArgs, shared: Size, stream: Stream }
    RuntimeConfig {
        grid: Dim3, block: Dim3, shared: Size, stream: Stream,
        attributes: Array<HipLaunchAttribute>, count: Count,
    }
    DriverConfig {
        grid: Dim3, block: Dim3, shared: Uint, stream: Stream,
        attributes: Array<HipLaunchAttribute>, count: Count,
    }
}
impl Streams for Array<Launch> {}
impl Streams for In<RuntimeConfig> {}
impl Streams for In<DriverConfig> {}

calls! {
    hipLaunchKernel(kernel: Kernel, grid: Dim3, block: Dim3, args: KernelArgs, shared: Size, stream: Stream)
        => [Launches, runs_on(stream)];
    hipExtLaunchKernel(kernel: Kernel, grid: Dim3, block: Dim3, args: KernelArgs, shared: Size, stream: Stream,
        start: Event, stop: Event, flags: Hex32)
        => [Launches, runs_on(stream)];
    hipLaunchCooperativeKernel(kernel: Kernel, grid: Dim3, block: Dim3, args: KernelArgs, shared: Uint,
        stream: Stream)
        => [Launches, runs_on(stream)];
    hipLaunchKernelExC(config: In<RuntimeConfig>, kernel: Kernel, args: KernelArgs)
        => [Launches, runs_on(config)];
    hipDrvLaunchKernelEx(config: In<DriverConfig>, kernel: Kernel, args: KernelArgs, extra: PackedArgs)
        => [Launches, runs_on(config)];
    _ZN8hip_impl22hipLaunchKernelGGLImplEmRK4dim3S2_jP12ihipStream_tPPv(kernel: Kernel, grid: In<Dim3>,
        block: In<Dim3>, shared: Uint, stream: Stream, extra: PackedArgs)
        => [Launches, runs_on(stream)];

    hipModuleLaunchKernel(kernel: Kernel, grid_x: Uint, grid_y: Uint, grid_z: Uint,
        block_x: Uint, block_y: Uint, block_z: Uint, shared: Uint, stream: Stream, args: KernelArgs,
        extra: PackedArgs)
        => [Launches, runs_on(stream)];
    hipModuleLaunchCooperativeKernel(kernel: Kernel, grid_x: Uint, grid_y: Uint, grid_z: Uint,
        block_x: Uint, block_y: Uint, block_z: Uint, shared: Uint, stream: Stream, args: KernelArgs)
        => [Launches, runs_on(stream)];
    hipExtModuleLaunchKernel
        (kernel: Kernel, items_x: Uint, items_y: Uint, items_z: Uint, block_x: Uint, block_y: Uint, block_z: Uint,
        shared: Size, stream: Stream, args: KernelArgs, extra: PackedArgs, start: Event, stop: Event, flags: Hex32)
        => [Launches, runs_on(stream)];
    _Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j
        (kernel: Kernel, items_x: Uint, items_y: Uint, items_z: Uint, block_x: Uint, block_y: Uint, block_z: Uint,
        shared: Size, stream: Stream, args: KernelArgs, extra: PackedArgs, start: Event, stop: Event, flags: Hex32)
        => [Launches, runs_on(stream)];
    hipHccModuleLaunchKernel
        (kernel: Kernel, items_x: Uint, items_y: Uint, items_z: Uint, block_x: Uint, block_y: Uint, block_z: Uint,
        shared: Size, stream: Stream, args: KernelArgs, extra: PackedArgs, start: Event, stop: Event)
        => [Launches, runs_on(stream)];
    _Z24hipHccModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_
        (kernel: Kernel, items_x: Uint, items_y: Uint, items_z: Uint, block_x: Uint, block_y: Uint, block_z: Uint,
        shared: Size, stream: Stream, args: KernelArgs, extra: PackedArgs, start: Event, stop: Event)
        => [Launches, runs_on(stream)];

    hipExtLaunchMultiKernelMultiDevice(launches: Array<Launch>, count: Count, flags: Hex32)
        => [Launches, runs_on(launches)];
    hipLaunchCooperativeKernelMultiDevice(launches: Array<Launch>, count: Count, flags: Hex32)
        => [Launches, runs_on(launches)];
    hipModuleLaunchCooperativeKernelMultiDevice(launches: Array<ModuleLaunch>, count: Count, flags: Hex32)
        => [Launches, runs_on(launches)];

    // A launch in three steps. Only the first names the stream, so it is the one that counts as
    // work.
    hipConfigureCall(grid: Dim3, block: Dim3, shared: Size, stream: Stream)
        => [Launches, Configures, runs_on(stream)];
    hipSetupArgument(arg: Bytes, size: LongCount, offset: Size) => [SetsArgument];
    hipLaunchByPtr(kernel: Kernel) => [LaunchesAsConfigured];
}

// The compiler passes a launch's shape to its own stub through these. The launch repeats it.
queries! { QUERIES -> Status: __hipPushCallConfiguration __hipPopCallConfiguration }
