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
    hipGetSymbolAddress(ptr: Out<Addr>, symbol: Symbol) => [locates(ptr, symbol)];
    hipGetFuncBySymbol(function: Out<Kernel>, kernel: Kernel) => [same_kernel(function, kernel)];

    hipModuleLoad(module: Out<Module>, image: ImageFile);
    hipModuleLoadData(module: Out<Module>, image: Image);
    hipModuleLoadDataEx(module: Out<Module>, image: Image, count: DroppedCount, options: Dropped, values: Dropped);
    hipModuleUnload(module: Module) => [destroys(module)];
    hipModuleGetFunction(kernel: Out<Kernel>, module: Module, name: Text) => [names_kernel(kernel, module, name)];
    hipModuleGetGlobal(ptr: Out<Addr>, size: Out<Size>, module: Module, name: Text)
        => [allocates(ptr, size, Variable)];

    hipFuncSetAttribute(kernel: Kernel, attribute: KernelAttribute, value: Int);
    hipFuncSetCacheConfig(kernel: Kernel, config: CacheConfig);
    hipFuncSetSharedMemConfig(kernel: Kernel, config: Uint);

    hipGetSymbolSize(size: Out<Size>, symbol: Symbol) => [Query];
}

queries! { QUERIES -> Status:
    hipFuncGetAttribute hipFuncGetAttributes hipOccupancyMaxActiveBlocksPerMultiprocessor
    hipOccupancyMaxActiveBlocksPerMultiprocessorWithFlags hipOccupancyMaxPotentialBlockSize
    hipModuleOccupancyMaxActiveBlocksPerMultiprocessor hipModuleOccupancyMaxPotentialBlockSize
    hipModuleOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
    hipModuleOccupancyMaxPotentialBlockSizeWithFlags
}
