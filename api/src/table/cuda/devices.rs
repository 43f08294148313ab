//! Devices, contexts and errors.

use crate::table::words::*;

const CHECKPOINTS: &str = "it acts on a running process, which it names by its id";

structs! {
    Affinity { kind: Uint, amount: Uint }
    ContextOptions { affinities: Array<Affinity>, count: Count, graphics: Dropped }
}

calls! {
    cuInit(flags: Hex32);
    cuDevicePrimaryCtxRetain(context: Out<Context>, device: Int) => [retains(context, device)];
    cuDevicePrimaryCtxRelease(device: Int) => [EndsContext, releases(device)];
    cuDevicePrimaryCtxRelease_v2(device: Int) => [EndsContext, releases(device)];
    cuDevicePrimaryCtxReset(device: Int) => [Resets];
    cuDevicePrimaryCtxReset_v2(device: Int) => [Resets];
    cuDevicePrimaryCtxSetFlags(device: Int, flags: DeviceFlags) => [Sets];
    cuDevicePrimaryCtxSetFlags_v2(device: Int, flags: DeviceFlags) => [Sets];
    cuCtxCreate_v2(context: Out<Context>, flags: DeviceFlags, device: Int) => [CreatesContext];
    cuCtxCreate_v3(context: Out<Context>, affinities: Array<Affinity>, count: Count, flags: DeviceFlags, device: Int)
        => [CreatesContext];
    cuCtxCreate_v4(context: Out<Context>, options: In<ContextOptions>, flags: DeviceFlags, device: Int)
        => [CreatesContext];
    cuCtxAttach(context: Out<Context>, flags: Hex32);
    cuCtxDetach(context: Context) => [EndsContext];
    cuCtxDestroy(context: Context) => [destroys(context), EndsContext];
    cuCtxDestroy_v2(context: Context) => [destroys(context), EndsContext];
    cuCtxGetCurrent(context: Out<Context>) => [Finds];
    cuCtxSetCurrent(context: Context) => [SelectsContext(ContextSwitch::Set)];
    cuCtxPushCurrent(context: Context) => [SelectsContext(ContextSwitch::Push)];
    cuCtxPushCurrent_v2(context: Context) => [SelectsContext(ContextSwitch::Push)];
    cuCtxPopCurrent(context: Out<Context>) => [SelectsContext(ContextSwitch::Pop)];
    cuCtxPopCurrent_v2(context: Out<Context>) => [SelectsContext(ContextSwitch::Pop)];
    cuCtxSynchronize() => [WaitsForDevice];
    cuCtxSynchronize_v2(context: Context) => [WaitsForDevice];
    cuCtxSetLimit(limit: Limit, value: Size) => [Sets];
    cuCtxSetCacheConfig(config: CacheConfig) => [Sets];
    cuCtxSetSharedMemConfig(config: Uint) => [Sets];
    cuCtxSetFlags(flags: DeviceFlags) => [Sets];
    cuCtxResetPersistingL2Cache();
    cuCtxRecordEvent(context: Context, event: Event);
    cuCtxWaitEvent(context: Context, event: Event) => [AwaitsEvent];
    cuCtxEnablePeerAccess(peer: Context, flags: Hex32) => [EnablesPeer];
    cuCtxDisablePeerAccess(peer: Context);

    cuDeviceGetDevResource(device: Int, share: Out<DeviceResource>, kind: Uint);
    cuStreamGetDevResource(stream: Stream, share: Out<DeviceResource>, kind: Uint);
    cuDevSmResourceSplitByCount(parts: Filled<DeviceResource>, count: InOut<Count>, whole: In<DeviceResource>,
        rest: Out<DeviceResource>, flags: Hex32, least: Uint);
    cuDevSmResourceSplit(parts: Filled<DeviceResource>, count: Count, whole: In<DeviceResource>, rest: Out<DeviceResource>,
        flags: Hex32, requests: Array<ResourceRequest>);
    cuDevResourceGenerateDesc(partition: Out<Partition>, shares: Array<DeviceResource>, count: Count);
    cuGreenCtxCreate(context: Out<Context>, partition: Partition, device: Int, flags: Hex32) => [CreatesContext];
    cuCtxGetDevResource(context: Context, share: Out<DeviceResource>, kind: Uint);
    cuGreenCtxGetDevResource(context: Context, share: Out<DeviceResource>, kind: Uint);
    cuGreenCtxDestroy(context: Context) => [destroys(context), EndsContext];
    cuCtxFromGreenCtx(context: Out<Context>, green: Context);
    cuStreamGetGreenCtx(stream: Stream, context: Out<Context>) => [Finds];
    cuGreenCtxStreamCreate(stream: Out<Stream>, context: Context, flags: StreamFlags, priority: Int)
        => [creates(stream, flags)];
    cuGreenCtxRecordEvent(context: Context, event: Event);
    cuGreenCtxWaitEvent(context: Context, event: Event) => [AwaitsEvent];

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
    cuProfilerInitialize cuDeviceTotalMem cuCtxGetExecAffinity cuDeviceGetExecAffinitySupport
    cuDeviceGetHostAtomicCapabilities cuDeviceGetP2PAtomicCapabilities cuDeviceGetCliqueCount
    cuDeviceGetCliqueInfo cuDeviceGetFabricClusterUuid
    cuGreenCtxGetId
    cuCheckpointProcessGetState cuCheckpointProcessGetRestoreThreadId
}

// These only set up what the driver tells the host.
queries! { REPORTS -> Status:
    cuCoredumpDeregisterCompleteCallback cuCoredumpDeregisterStartCallback cuCoredumpGetAttribute
    cuCoredumpGetAttributeGlobal cuCoredumpRegisterCompleteCallback cuCoredumpRegisterStartCallback
    cuCoredumpSetAttribute cuCoredumpSetAttributeGlobal cuDeviceRegisterAsyncNotification
    cuDeviceUnregisterAsyncNotification cuLogsCurrent cuLogsDumpToFile cuLogsDumpToMemory
    cuLogsRegisterCallback cuLogsUnregisterCallback
}

refused! {
    CHECKPOINTS: cuCheckpointProcessLock cuCheckpointProcessCheckpoint cuCheckpointProcessRestore
        cuCheckpointProcessUnlock cuCheckpointOperationComplete;
}
