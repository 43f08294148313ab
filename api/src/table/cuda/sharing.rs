//! Memory and events shared with other processes, and with other APIs.

use crate::table::words::*;

const ENDPOINTS: &str =
    "it uses an endpoint on a fabric, by a number that only the recorded processes can use";

// Only a handle that is a file descriptor is replayed. A fabric handle is larger, and is recorded
// as not replayable.
unions! {
    SharedFile[8] { 1 => file: Descriptor }
    ExportFlags[8] { 1 => of_file: Hex64 }
}

calls! {
    cuIpcGetMemHandle(ticket: Out<IpcHandle>, ptr: Addr) => [NeedsOwnAllocation];
    cuIpcOpenMemHandle(ptr: Out<Addr>, ticket: IpcHandle, flags: Hex32) => [imports(ptr)];
    cuIpcOpenMemHandle_v2(ptr: Out<Addr>, ticket: IpcHandle, flags: Hex32) => [imports(ptr)];
    cuIpcCloseMemHandle(ptr: Addr) => [frees(ptr)];
    cuIpcGetEventHandle(ticket: Out<IpcHandle>, event: Event);
    cuIpcOpenEventHandle(event: Out<Event>, ticket: IpcHandle);

    cuMemPoolExportToShareableHandle(file: Out<Descriptor>, pool: Pool, kind: Tag, flags: ExportFlags);
    cuMemPoolImportFromShareableHandle(pool: Out<Pool>, shared: SharedFile, kind: Tag, flags: Hex64);
    cuMemPoolExportPointer(ticket: Out<IpcHandle>, ptr: Addr);
    cuMemPoolImportPointer(ptr: Out<Addr>, pool: Pool, ticket: In<IpcHandle>) => [imports(ptr)];
    cuMemExportToShareableHandle(file: Out<Descriptor>, backing: Backing, kind: Tag, flags: ExportFlags);
    cuMemImportFromShareableHandle(backing: Out<Backing>, shared: SharedFile, kind: Tag);
    cuMemGetHandleForAddressRange(file: Out<Descriptor>, ptr: Addr, size: Size, kind: Uint, flags: Hex64)
        => [NeedsOwnAllocation, Finds];
    cuFlushGPUDirectRDMAWrites(target: Uint, scope: Uint);
}

queries! { QUERIES -> Status:
    cuGLGetDevices cuGLGetDevices_v2 cuVDPAUGetDevice cuDeviceGetNvSciSyncAttributes
    cuLogicalEndpointGetLimits cuLogicalEndpointQuery
}

refused! {
    GRAPHICS: cuEGLApiInit cuEGLStreamConsumerAcquireFrame cuEGLStreamConsumerConnect
        cuEGLStreamConsumerConnectWithFlags cuEGLStreamConsumerDisconnect cuEGLStreamConsumerReleaseFrame
        cuEGLStreamProducerConnect cuEGLStreamProducerDisconnect cuEGLStreamProducerPresentFrame
        cuEGLStreamProducerReturnFrame cuGLCtxCreate cuGLCtxCreate_v2 cuGLInit cuGLMapBufferObject
        cuGLMapBufferObjectAsync cuGLMapBufferObjectAsync_v2 cuGLMapBufferObject_v2
        cuGLRegisterBufferObject cuGLSetBufferObjectMapFlags cuGLUnmapBufferObject
        cuGLUnmapBufferObjectAsync cuGLUnregisterBufferObject cuGraphicsEGLRegisterImage
        cuGraphicsGLRegisterBuffer cuGraphicsGLRegisterImage cuGraphicsMapResources
        cuGraphicsResourceGetMappedEglFrame cuGraphicsResourceGetMappedMipmappedArray
        cuGraphicsResourceGetMappedPointer cuGraphicsResourceGetMappedPointer_v2
        cuGraphicsResourceSetMapFlags cuGraphicsResourceSetMapFlags_v2 cuGraphicsSubResourceGetMappedArray
        cuGraphicsUnmapResources cuGraphicsUnregisterResource cuGraphicsVDPAURegisterOutputSurface
        cuGraphicsVDPAURegisterVideoSurface cuStreamBeginCaptureToCig cuStreamEndCaptureToCig
        cuVDPAUCtxCreate cuVDPAUCtxCreate_v2;
    EXTERNAL: cuImportExternalMemory cuExternalMemoryGetMappedBuffer cuExternalMemoryGetMappedMipmappedArray
        cuDestroyExternalMemory cuImportExternalSemaphore cuSignalExternalSemaphoresAsync
        cuWaitExternalSemaphoresAsync cuDestroyExternalSemaphore cuGraphAddExternalSemaphoresSignalNode
        cuGraphAddExternalSemaphoresWaitNode cuGraphExternalSemaphoresSignalNodeSetParams
        cuGraphExternalSemaphoresWaitNodeSetParams cuGraphExecExternalSemaphoresSignalNodeSetParams
        cuGraphExecExternalSemaphoresWaitNodeSetParams;
    ENDPOINTS: cuLogicalEndpointAddDevice cuLogicalEndpointBindAddr cuLogicalEndpointBindMem
        cuLogicalEndpointCreate cuLogicalEndpointDestroy cuLogicalEndpointExport
        cuLogicalEndpointIdRelease cuLogicalEndpointIdReserve cuLogicalEndpointImport
        cuLogicalEndpointUnbind cuFabricCpyBatchAsync;
}
