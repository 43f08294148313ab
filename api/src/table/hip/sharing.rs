//! Memory and events shared with other processes, and with other APIs.

use crate::table::words::*;

const SPARSE: &str = "no ROCm version implements sparse arrays";

calls! {
    hipIpcGetMemHandle(ticket: Out<IpcHandle>, ptr: Addr) => [NeedsOwnAllocation];
    hipIpcOpenMemHandle(ptr: Out<Addr>, ticket: IpcHandle, flags: LazyPeerAccess) => [imports(ptr)];
    hipIpcCloseMemHandle(ptr: Addr) => [frees(ptr)];
    hipIpcGetEventHandle(ticket: Out<IpcHandle>, event: Event);
    hipIpcOpenEventHandle(event: Out<Event>, ticket: IpcHandle);

    hipMemPoolExportToShareableHandle(file: Out<Descriptor>, pool: Pool, kind: Hex32, flags: Hex32);
    hipMemPoolImportFromShareableHandle(pool: Out<Pool>, file: Descriptor, kind: Hex32, flags: Hex32);
    hipMemPoolExportPointer(ticket: Out<IpcHandle>, ptr: Addr);
    hipMemPoolImportPointer(ptr: Out<Addr>, pool: Pool, ticket: In<IpcHandle>) => [imports(ptr)];
    hipMemExportToShareableHandle(file: Out<Descriptor>, backing: Backing, kind: Hex32, flags: Hex64);
    hipMemImportFromShareableHandle(backing: Out<Backing>, file: IndirectDescriptor, kind: Hex32);
    hipMemGetHandleForAddressRange(file: Out<Descriptor>, ptr: Addr, size: Size, kind: Uint, flags: Hex64)
        => [NeedsOwnAllocation, Finds];
}

queries! { QUERIES -> Status: hipGLGetDevices }

refused! {
    GRAPHICS: hipGraphicsGLRegisterBuffer hipGraphicsGLRegisterImage hipGraphicsMapResources
        hipGraphicsResourceGetMappedPointer hipGraphicsSubResourceGetMappedArray hipGraphicsUnmapResources
        hipGraphicsUnregisterResource;
    EXTERNAL: hipImportExternalMemory hipExternalMemoryGetMappedBuffer hipExternalMemoryGetMappedMipmappedArray
        hipDestroyExternalMemory hipImportExternalSemaphore hipSignalExternalSemaphoresAsync
        hipWaitExternalSemaphoresAsync hipDestroyExternalSemaphore hipGraphAddExternalSemaphoresSignalNode
        hipGraphAddExternalSemaphoresWaitNode hipGraphExternalSemaphoresSignalNodeSetParams
        hipGraphExternalSemaphoresWaitNodeSetParams hipGraphExecExternalSemaphoresSignalNodeSetParams
        hipGraphExecExternalSemaphoresWaitNodeSetParams;
    SPARSE: hipMemMapArrayAsync;
}
