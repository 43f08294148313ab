//! Modules, libraries and launches.

use crate::table::words::*;

const UNIFIED: &str = "it gives the address of a function, which means nothing in another process";

calls! {
    cuModuleLoad(module: Out<Module>, image: ImageFile);
    cuModuleLoadData(module: Out<Module>, image: Image);
    cuModuleLoadDataEx(module: Out<Module>, image: Image, count: DroppedCount, options: Dropped, values: Dropped);
    cuModuleLoadFatBinary(module: Out<Module>, image: Image);
    cuModuleUnload(module: Module) => [destroys(module)];
    cuModuleGetFunction(kernel: Out<Kernel>, module: Module, name: Text) => [names_kernel(kernel, module, name)];
    cuModuleEnumerateFunctions(kernels: Filled<Kernel>, count: Count, module: Module);
    cuModuleGetGlobal_v2(ptr: Out<Addr>, size: Out<Size>, module: Module, name: Text)
        => [allocates(ptr, size, Variable)];

    cuLibraryLoadData(library: Out<Module>, image: Image, jit_options: Dropped, jit_values: Dropped,
        jit_count: DroppedCount, options: Dropped, values: Dropped, count: DroppedCount);
    cuLibraryLoadFromFile(library: Out<Module>, image: ImageFile, jit_options: Dropped, jit_values: Dropped,
        jit_count: DroppedCount, options: Dropped, values: Dropped, count: DroppedCount);
    cuLibraryUnload(library: Module) => [destroys(library)];
    cuLibraryGetModule(module: Out<Module>, library: Module) => [Finds];
    cuLibraryGetKernel(kernel: Out<Kernel>, library: Module, name: Text) => [names_kernel(kernel, library, name)];
    cuLibraryEnumerateKernels(kernels: Filled<Kernel>, count: Count, library: Module);
    cuLibraryGetGlobal(ptr: Out<Addr>, size: Out<Size>, library: Module, name: Text)
        => [allocates(ptr, size, Variable)];
    cuLibraryGetManaged(ptr: Out<Addr>, size: Out<Size>, library: Module, name: Text)
        => [allocates(ptr, size, Managed), Initialises];
    cuKernelGetLibrary(library: Out<Module>, kernel: Kernel) => [Finds];
    cuFuncGetModule(module: Out<Module>, kernel: Kernel) => [Finds];
    cuFuncLoad(kernel: Kernel);
    cuKernelGetFunction(function: Out<Kernel>, kernel: Kernel) => [same_kernel(function, kernel)];

    cuFuncSetAttribute(kernel: Kernel, attribute: KernelAttribute, value: Int) => [Sets];
    cuFuncSetCacheConfig(kernel: Kernel, config: CacheConfig) => [Sets];
    cuFuncSetSharedMemConfig(kernel: Kernel, config: Uint) => [Sets];
    cuKernelSetAttribute(attribute: KernelAttribute, value: Int, kernel: Kernel, device: Int) => [Sets];
    cuKernelSetCacheConfig(kernel: Kernel, config: CacheConfig, device: Int) => [Sets];

    cuLaunchKernel(kernel: Kernel, grid_x: Uint, grid_y: Uint, grid_z: Uint,
        block_x: Uint, block_y: Uint, block_z: Uint, shared: Uint, stream: Stream, args: KernelArgs,
        extra: PackedArgs)
        => [Launches, runs_on(stream)];
    cuLaunchCooperativeKernel(kernel: Kernel, grid_x: Uint, grid_y: Uint, grid_z: Uint,
        block_x: Uint, block_y: Uint, block_z: Uint, shared: Uint, stream: Stream, args: KernelArgs)
        => [Launches, runs_on(stream)];
    cuLaunchKernelEx(config: In<LaunchConfig>, kernel: Kernel, args: KernelArgs, extra: PackedArgs)
        => [Launches, runs_on(config)];
    cuLaunchCooperativeKernelMultiDevice(launches: Array<ModuleLaunch>, count: Count, flags: Hex32)
        => [Launches, runs_on(launches)];

    // The deprecated way: the kernel's handle holds the shape and the arguments.
    cuFuncSetBlockShape(kernel: Kernel, x: Int, y: Int, z: Int) => [Sets];
    cuFuncSetSharedSize(kernel: Kernel, shared: Uint) => [Sets];
    cuParamSetSize(kernel: Kernel, size: Uint) => [Sets];
    cuParamSeti(kernel: Kernel, offset: Int, value: Hex32) => [Sets];
    cuParamSetf(kernel: Kernel, offset: Int, value: Float) => [Sets];
    cuParamSetTexRef(kernel: Kernel, unit: Int, texture: Reference) => [Sets];
    cuParamSetv(kernel: Kernel, offset: Int, arg: Bytes, size: Count) => [Sets];
    cuLaunch(kernel: Kernel) => [Launches];
    cuLaunchGrid(kernel: Kernel, width: Int, height: Int) => [Launches];
    cuLaunchGridAsync(kernel: Kernel, width: Int, height: Int, stream: Stream) => [Launches, runs_on(stream)];
}

queries! { QUERIES -> Status:
    cuModuleGetLoadingMode cuModuleGetFunctionCount cuLibraryGetKernelCount cuFuncGetAttribute
    cuFuncGetName cuFuncGetParamInfo cuFuncIsLoaded cuKernelGetAttribute cuKernelGetName
    cuKernelGetParamInfo cuOccupancyAvailableDynamicSMemPerBlock cuOccupancyMaxActiveClusters
    cuOccupancyMaxActiveBlocksPerMultiprocessor cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
    cuOccupancyMaxPotentialBlockSize cuOccupancyMaxPotentialBlockSizeWithFlags
    cuOccupancyMaxPotentialClusterSize cuFuncGetParamCount cuKernelGetParamCount
}

// These work on the host alone. What they make is recorded when it is loaded, or given to a kernel.
queries! { BUILDERS -> Status:
    cuLinkCreate cuLinkCreate_v2 cuLinkAddData cuLinkAddData_v2 cuLinkAddFile cuLinkAddFile_v2
    cuLinkComplete cuLinkDestroy cuTensorMapEncodeTiled cuTensorMapEncodeIm2col
    cuTensorMapEncodeIm2colWide cuTensorMapReplaceAddress cuTensorMapSetAllocationClass
}

refused! {
    UNIFIED: cuLibraryGetUnifiedFunction;
}
