//! Devices, contexts and errors.

use crate::table::words::*;

calls! {
    cuInit(flags: Hex32);
    cuDevicePrimaryCtxRetain(context: Out<Context>, device: Int) => [retains(context, device)];
    cuDevicePrimaryCtxRelease(device: Int);
    cuDevicePrimaryCtxRelease_v2(device: Int);
    cuDevicePrimaryCtxReset(device: Int) => [Resets];
    cuDevicePrimaryCtxReset_v2(device: Int) => [Resets];
    cuDevicePrimaryCtxSetFlags(device: Int, flags: DeviceFlags);
    cuDevicePrimaryCtxSetFlags_v2(device: Int, flags: DeviceFlags);
    cuCtxCreate_v2(context: Out<Context>, flags: DeviceFlags, device: Int);
    cuCtxCreate_v4(context: Out<Context>, options: Dropped, flags: DeviceFlags, device: Int);
    cuCtxDestroy_v2(context: Context) => [destroys(context)];
    cuCtxGetCurrent(context: Out<Context>);
    cuCtxSetCurrent(context: Context);
    cuCtxPushCurrent_v2(context: Context);
    cuCtxPopCurrent_v2(context: Out<Context>);
    cuCtxSynchronize() => [WaitsForDevice];
    cuCtxSynchronize_v2(context: Context) => [WaitsForDevice];
    cuCtxSetLimit(limit: Limit, value: Size);
    cuCtxSetCacheConfig(config: CacheConfig);
    cuCtxEnablePeerAccess(peer: Context, flags: Hex32);
    cuCtxDisablePeerAccess(peer: Context);

    cuDeviceGet(device: Out<Int>, ordinal: Int) => [Query];
    cuDeviceGetCount(count: Out<Int>) => [Query];
    cuDeviceGetAttribute(value: Out<Int>, attribute: Uint, device: Int) => [Query];
    cuDriverGetVersion(version: Out<Int>) => [Query];
    cuGetProcAddress(name: Text, function: Dropped, version: Int, flags: Hex64) => [Query];
    cuGetProcAddress_v2(name: Text, function: Dropped, version: Int, flags: Hex64) => [Query];
}

queries! { QUERIES -> Status:
    cuGetErrorName cuGetErrorString cuGetExportTable cuDeviceCanAccessPeer cuDeviceComputeCapability
    cuDeviceGetByPCIBusId cuDeviceGetLuid cuDeviceGetName cuDeviceGetP2PAttribute cuDeviceGetPCIBusId
    cuDeviceGetProperties cuDeviceGetUuid cuDeviceGetUuid_v2 cuDeviceTotalMem_v2
    cuDeviceGetTexture1DLinearMaxWidth cuDevicePrimaryCtxGetState cuCtxGetApiVersion
    cuCtxGetCacheConfig cuCtxGetDevice cuCtxGetDevice_v2 cuCtxGetFlags cuCtxGetId cuCtxGetLimit
    cuCtxGetSharedMemConfig cuProfilerStart cuProfilerStop
}
