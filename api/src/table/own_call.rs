//! The calls that hrr makes on its own account, named by purpose.

/// A call that capture or replay makes itself, or that hrr writes into a trace. Each API's
/// descriptor says which of its functions that is, and all of them take the arguments shown here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OwnCall {
    /// `(flags)`
    Init,
    /// `(&version)`
    RuntimeVersion,
    /// `()`
    PeekLastError,
    /// `()`
    TakeLastError,
    /// `(&count)`
    DeviceCount,
    /// `(name, length, device)`
    DeviceName,
    /// `(&bytes, device)`
    DeviceMemory,
    /// `(&value, attribute, device)`
    DeviceAttribute,
    /// `(&major, &minor, device)`
    ComputeCapability,
    /// `(&device)`
    CurrentDevice,
    /// `(device)`
    SelectDevice,
    /// `(&scope)`. A scope is what owns a thread's new memory and events: its context if the API
    /// has contexts, and otherwise its device.
    CurrentScope,
    /// `(scope)`
    SelectScope,
    /// `(&context)`
    CurrentContext,
    /// `(context)`
    PushContext,
    /// `(&context)`
    PopContext,
    /// `(context, &version)`. It fails once the context is destroyed.
    ContextVersion,
    /// `(&context, device)`
    RetainPrimaryContext,
    /// `()`
    SynchronizeDevice,
    /// `(&stream, flags, priority)`
    CreateStream,
    /// `(stream)`
    DestroyStream,
    /// `(stream)`
    SynchronizeStream,
    /// `(stream)`
    QueryStream,
    /// `(stream, &status)`
    IsCapturing,
    /// `(&mode)`
    ExchangeCaptureMode,
    /// `(stream, function, data, flags)`
    AddCallback,
    /// `(&event, flags)`
    CreateEvent,
    /// `(event)`
    DestroyEvent,
    /// `(event, stream)`
    RecordEvent,
    /// `(event)`
    QueryEvent,
    /// `(&milliseconds, start, stop)`
    ElapsedTime,
    /// `(&address, size)`
    Allocate,
    /// `(address)`
    Free,
    /// `(address, size, flags)`
    PinHostMemory,
    /// `(&base, &size, address)`
    AddressRange,
    /// `(&value, attribute, address)`
    PointerAttribute,
    /// `(address, byte, size)`
    Fill,
    /// `(address, byte, size, stream)`
    FillAsync,
    /// `(device, host, size)`
    Upload,
    /// `(host, device, size)`
    Download,
    /// `(&copy)`, a copy of three dimensions as the driver describes one.
    CopyRows,
    /// `(host, device, size, stream)`
    DownloadAsync,
    /// `(device, host, size, stream)`
    UploadAsync,
    /// `(stream, function, data)`. Unlike [`Self::AddCallback`], it may be captured into a graph.
    LaunchHostFunction,
    /// `(symbol, host, size, offset, kind)`
    UploadToSymbol,
    /// `(host, symbol, size, offset, kind)`
    DownloadFromSymbol,
    /// `(&address, symbol)`
    SymbolAddress,
    /// `(&address, size, alignment, hint, flags)`
    ReserveAddresses,
    /// `(address, size)`
    FreeAddresses,
    /// `(&backing, size, &properties, flags)`
    CreateBacking,
    /// `(backing)`
    ReleaseBacking,
    /// `(address, size, offset, backing, flags)`
    Map,
    /// `(address, size)`
    Unmap,
    /// `(address, size, access, count)`
    SetAccess,
    /// `(wrapper)`. It returns the module, not a status.
    RegisterFatBinary,
    /// `(&module, image)`
    LoadModule,
    /// `(&library, image, ...)`, with no options.
    LoadLibrary,
    /// `(&kernel, module, name)`
    ModuleKernel,
    /// `(&kernel, library, name)`
    LibraryKernel,
    /// `(&module, kernel)`
    KernelModule,
    /// `(&name, kernel)`
    KernelName,
    /// `(&value, attribute, kernel)`
    KernelAttribute,
    /// `(kernel, index, &offset, &size)`
    ModuleKernelParam,
    /// `(kernel, index, &offset, &size)`
    LibraryKernelParam,
    /// `(&configuration, kernel, arguments, extra)`
    Launch,
    /// `(&device_address, host_address, flags)`
    DeviceAddress,
    /// `(&graph, flags)`
    CreateGraph,
    /// `(graph)`
    DestroyGraph,
    /// `(&executable, graph, 0, 0, 0)`
    Instantiate,
    /// `(executable)`
    DestroyExecutable,
    /// `(executable, stream)`
    LaunchGraph,
    /// `(graph, nodes, &count)`
    GraphNodes,
    /// `(node, &type)`
    NodeType,
    /// `(node, &graph)`
    ChildGraph,
    /// `(node, &params)`
    KernelNodeParams,
    /// `(host, device, size, stream)`. A record that capture writes, and no export.
    Checkpoint,
    /// `(node, &params)`. A record that capture writes, and no export.
    EditKernelNode,
    /// `(communicator, &count)`
    RankCount,
    /// `(communicator, &rank)`
    OwnRank,
    /// `(communicator, &device)`
    CommunicatorDevice,
}
