//! Devices, contexts and errors.

use crate::table::words::*;

calls! {
    hipInit(flags: Hex32);
    hipSetDevice(device: Int) => [selects(device)];
    hipSetDeviceFlags(flags: DeviceFlags) => [Sets];
    hipDeviceSynchronize() => [WaitsForDevice];
    hipDeviceReset() => [Resets];
    hipDeviceSetLimit(limit: Limit, value: Size) => [Sets];
    hipDeviceSetCacheConfig(config: CacheConfig) => [Sets];
    hipDeviceSetSharedMemConfig(config: Uint) => [Sets];
    hipDeviceEnablePeerAccess(peer: Int, flags: Hex32) => [EnablesPeer];
    hipDeviceDisablePeerAccess(peer: Int);
    hipSetValidDevices(devices: Array<Int>, count: Count) => [Sets];

    hipCtxCreate(context: Out<Context>, flags: DeviceFlags, device: Int) => [CreatesContext];
    hipCtxDestroy(context: Context) => [destroys(context), EndsContext];
    hipCtxGetCurrent(context: Out<Context>) => [Finds];
    hipCtxSetCurrent(context: Context) => [SelectsContext(ContextSwitch::Set)];
    hipCtxPushCurrent(context: Context) => [SelectsContext(ContextSwitch::Push)];
    hipCtxPopCurrent(context: Out<Context>) => [SelectsContext(ContextSwitch::Pop)];
    hipDevicePrimaryCtxRetain(context: Out<Context>, device: Int) => [retains(context, device)];
    hipDevicePrimaryCtxRelease(device: Int) => [EndsContext, releases(device)];
    hipDevicePrimaryCtxReset(device: Int);
    hipDevicePrimaryCtxSetFlags(device: Int, flags: DeviceFlags) => [Sets];
    hipCtxSynchronize() => [WaitsForDevice];
    hipCtxSetCacheConfig(config: CacheConfig) => [Sets];
    hipCtxSetSharedMemConfig(config: Uint) => [Sets];
    hipCtxEnablePeerAccess(peer: Context, flags: Hex32) => [EnablesPeer];
    hipCtxDisablePeerAccess(peer: Context);

    hipDeviceGetDevResource(device: Int, share: Out<DeviceResource>, kind: Uint);
    hipStreamGetDevResource(stream: Stream, share: Out<DeviceResource>, kind: Uint);
    hipDevSmResourceSplitByCount(parts: Filled<DeviceResource>, count: InOut<Count>, whole: In<DeviceResource>,
        rest: Out<DeviceResource>, flags: Hex32, least: Uint);
    hipDevSmResourceSplit(parts: Filled<DeviceResource>, count: Count, whole: In<DeviceResource>, rest: Out<DeviceResource>,
        flags: Hex32, requests: Array<ResourceRequest>);
    hipDevResourceGenerateDesc(partition: Out<Partition>, shares: Array<DeviceResource>, count: Count);
    hipGreenCtxCreate(context: Out<Context>, partition: Partition, device: Int, flags: Hex32) => [CreatesContext];
    hipExecutionCtxGetDevResource(context: Context, share: Out<DeviceResource>, kind: Uint);
    hipDeviceGetExecutionCtx(context: Out<Context>, device: Int) => [Finds];
    hipExecutionCtxDestroy(context: Context) => [destroys(context), EndsContext];
    hipExecutionCtxSynchronize(context: Context) => [WaitsForEvent];
    hipExecutionCtxRecordEvent(context: Context, event: Event);
    hipExecutionCtxWaitEvent(context: Context, event: Event) => [AwaitsEvent];
    hipExecutionCtxStreamCreate(stream: Out<Stream>, context: Context, flags: StreamFlags, priority: Int)
        => [creates(stream, flags)];

    hipGetDevice(device: Out<Int>) => [Query];
    hipGetDeviceCount(count: Out<Int>) => [Query];
    hipDeviceGet(device: Out<Int>, ordinal: Int) => [Query];
    hipDeviceGetAttribute(value: Out<Int>, attribute: Uint, device: Int) => [Query];
    hipGetDeviceProperties(properties: Dropped, device: Int) => [Query];
    hipGetDevicePropertiesR0000(properties: Dropped, device: Int) => [Query];
    hipGetDevicePropertiesR0600(properties: Dropped, device: Int) => [Query];
    hipRuntimeGetVersion(version: Out<Int>) => [Query];
    hipDriverGetVersion(version: Out<Int>) => [Query];
    hipGetProcAddress(name: Text, function: Dropped, version: Int, flags: Hex64) => [Query];
    hipGetDriverEntryPoint(name: Text, function: Dropped, flags: Hex64) => [Query];
}

// The last error is among these: each call's own status is compared where it is returned.
queries! { QUERIES -> Status:
    hipGetLastError hipPeekAtLastError hipExtGetLastError hipDrvGetErrorName hipDrvGetErrorString
    hipChooseDevice hipChooseDeviceR0000 hipChooseDeviceR0600 hipGetDeviceFlags
    hipDeviceCanAccessPeer hipDeviceComputeCapability hipDeviceGetByPCIBusId hipDeviceGetCacheConfig
    hipDeviceGetLimit hipDeviceGetName hipDeviceGetP2PAttribute hipDeviceGetPCIBusId
    hipDeviceGetSharedMemConfig hipDeviceGetUuid hipDeviceTotalMem hipDevicePrimaryCtxGetState
    hipExtGetLinkTypeAndHopCount hipCtxGetApiVersion hipCtxGetCacheConfig hipCtxGetDevice
    hipCtxGetFlags hipCtxGetSharedMemConfig hipProfilerStart hipProfilerStop

    hipExecutionCtxGetDevice hipExecutionCtxGetId
    hipExtEnableLogging hipExtDisableLogging hipExtSetLoggingParams
    hipRegisterApiCallback hipRemoveApiCallback hipRegisterActivityCallback hipRemoveActivityCallback
}

queries! { HELPERS -> Nothing:
    hipGetErrorName hipGetErrorString hipApiName hipGetCmdName hipKernelNameRef
    hipKernelNameRefByPtr hipGetStreamDeviceId hipCreateChannelDesc __hipGetPCH
    hipInitActivityCallback hipEnableActivityCallback hipRegisterTracerCallback
}
