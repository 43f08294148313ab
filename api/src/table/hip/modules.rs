//! Fat binaries, modules, and what is in them.

use crate::table::words::*;

calls! {
    __hipRegisterFatBinary(image: WrappedImage) -> Module;
    __hipUnregisterFatBinary(module: Module) -> Nothing => [destroys(module)];
    __hipRegisterFunction(module: Module, kernel: Token<Kernel>, host_name: Text, name: Text, limit: Int)
        -> Nothing => [names_kernel(kernel, module, name)];
    __hipRegisterVar(module: Module, symbol: Token<Symbol>, name: Text, device_name: Text,
        external: Int, size: Size, constant: Int, global: Int)
        -> Nothing => [declares(symbol, name, size)];
    __hipRegisterManagedVar(module: Module, ptr: Out<Addr>, initial: Data, name: Text, size: LongCount, alignment: Uint)
        -> Nothing => [allocates(ptr, size, Managed), Initialises];
    hipGetSymbolAddress(ptr: Out<Addr>, symbol: Symbol) => [locates(ptr, symbol)];
    hipGetFuncBySymbol(function: Out<Kernel>, kernel: Kernel) => [same_kernel(function, kernel)];

    hipModuleLoad(module: Out<Module>, image: ImageFile);
    hipModuleLoadData(module: Out<Module>, image: Image);
    hipModuleLoadDataEx(module: Out<Module>, image: Image, count: DroppedCount, options: Dropped, values: Dropped);
    hipModuleLoadFatBinary(module: Out<Module>, image: Image);
    hipModuleUnload(module: Module) => [destroys(module)];
    hipModuleGetFunction(kernel: Out<Kernel>, module: Module, name: Text) => [names_kernel(kernel, module, name)];
    hipModuleGetGlobal(ptr: Out<Addr>, size: Out<Size>, module: Module, name: Text)
        => [allocates(ptr, size, Variable)];

    hipLibraryLoadData(library: Out<Module>, image: Image, jit_options: Dropped, jit_values: Dropped,
        jit_count: DroppedCount, options: Dropped, values: Dropped, count: DroppedCount);
    hipLibraryLoadFromFile(library: Out<Module>, image: ImageFile, jit_options: Dropped, jit_values: Dropped,
        jit_count: DroppedCount, options: Dropped, values: Dropped, count: DroppedCount);
    hipLibraryUnload(library: Module) => [destroys(library)];
    hipLibraryGetKernel(kernel: Out<Kernel>, library: Module, name: Text) => [names_kernel(kernel, library, name)];
    hipLibraryEnumerateKernels(kernels: Filled<Kernel>, count: Count, library: Module);
    hipLibraryGetGlobal(ptr: Out<Addr>, size: Out<Size>, library: Module, name: Text)
        => [allocates(ptr, size, Variable)];
    hipLibraryGetManaged(ptr: Out<Addr>, size: Out<Size>, library: Module, name: Text)
        => [allocates(ptr, size, Managed), Initialises];
    hipKernelGetFunction(function: Out<Kernel>, kernel: Kernel) => [same_kernel(function, kernel)];

    hipKernelSetAttribute(attribute: KernelAttribute, value: Int, kernel: Kernel, device: Int) => [Sets];
    hipFuncSetAttribute(kernel: Kernel, attribute: KernelAttribute, value: Int) => [Sets];
    hipFuncSetCacheConfig(kernel: Kernel, config: CacheConfig) => [Sets];
    hipFuncSetSharedMemConfig(kernel: Kernel, config: Uint) => [Sets];

    hipGetSymbolSize(size: Out<Size>, symbol: Symbol) => [Query];
}

queries! { QUERIES -> Status:
    hipFuncGetAttribute hipFuncGetAttributes hipOccupancyMaxActiveBlocksPerMultiprocessor
    hipOccupancyMaxActiveBlocksPerMultiprocessorWithFlags hipOccupancyMaxPotentialBlockSize
    hipModuleOccupancyMaxActiveBlocksPerMultiprocessor hipModuleOccupancyMaxPotentialBlockSize
    hipModuleOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
    hipModuleOccupancyMaxPotentialBlockSizeWithFlags hipOccupancyAvailableDynamicSMemPerBlock
    hipOccupancyMaxActiveClusters hipOccupancyMaxPotentialClusterSize hipModuleGetFunctionCount
    hipLibraryGetKernelCount hipKernelGetAttribute hipKernelGetLibrary hipKernelGetName hipKernelGetParamInfo
}

// The linker works on the host alone. What it makes is recorded when it is loaded.
queries! { LINKER -> Status: hipLinkCreate hipLinkAddData hipLinkAddFile hipLinkComplete hipLinkDestroy }
