//! Structs that are the same on both platforms, and the reasons why a call cannot be replayed.

use crate::table::words::*;

pub const GRAPHICS: &str = "it shares memory with a graphics API, whose calls are not in the trace";
pub const EXTERNAL: &str =
    "it uses memory or a semaphore of another API, whose calls are not in the trace";

structs! {
    Dim3 { x: Uint, y: Uint, z: Uint }
    Position { x: Size, y: Size, z: Size }
    Place { kind: Uint, id: Int }
    ResourceRequest { units: Uint, together: Uint, preferred: Uint, flags: Hex32, domain: Uint, reserved: Reserved<44> }
    Access { place: Place, flags: Hex32 }
    PoolProperties {
        kind: Uint, handles: Hex32, place: Place, security: Dropped, most: Size, usage: Hex16,
        rdma: Hex8, reserved: Reserved<53>,
    }

    Side2D { x: Size, y: Size, kind: MemoryType, host: Addr, device: Addr, array: GpuArray, pitch: Size }
    Copy2D { src: Side2D, dst: Side2D, width: Size, height: Size }
    CopyAttributes { order: Uint, src_hint: Place, dst_hint: Place, flags: Hex32 }
    PointerOperand { base: Addr, pitch: Size, rows: Size, hint: Place }
    ArrayOperand { array: MeasuredArray, offset: Position }
    BatchSide { kind: Tag, operand: Operand }
    BatchCopy3D { src: BatchSide, dst: BatchSide, extent: Extent, order: Uint, flags: Hex32 }

    ModuleLaunch { kernel: Kernel, grid: Dim3, block: Dim3, shared: Uint, stream: Stream, args: KernelArgs }
    LaunchAttribute { id: Tag, value: AttributeValue }
    LaunchConfig {
        grid: Dim3, block: Dim3, shared: Uint, stream: Stream,
        attributes: Array<LaunchAttribute>, count: Count,
    }
    AccessWindow { base: Addr, size: Size, hit_ratio: Float, hit: Uint, miss: Uint }
    EventAttribute { event: Event, flags: Hex32, at_start: Int }

    ValueOperation { address: Addr, value: Hex64, flags: Hex32, alias: Dropped }
    MemoryOperation { kind: Tag, barrier_flags: Hex32, operation: Operation }
    MemoryOperations { context: Context, count: Count, operations: Array<MemoryOperation>, flags: Hex32 }

    HostNode { function: HostFunction, data: UserData }
    // The runtime stores the address in `allocated`.
    AllocationNode { pool: PoolProperties, access: Array<Access>, count: LongCount, size: Size, allocated: Addr }
    EdgeData { ports: [Hex8; 8] }

    ArrayDescriptor { width: Size, height: Size, format: ArrayFormat, channels: Uint }
    ArrayDescriptor3D { width: Size, height: Size, depth: Size, format: ArrayFormat, channels: Uint, flags: Hex32 }
    LinearResource { base: Addr, format: ArrayFormat, channels: Uint, size: Size }
    PitchedResource { base: Addr, format: ArrayFormat, channels: Uint, width: Size, height: Size, pitch: Size }
    ResourceDescriptor { kind: Tag, resource: Resource, flags: Hex32 }
    SamplerDescriptor {
        address_modes: [Uint; 3], filter: Uint, flags: Hex32, anisotropy: Uint, mipmap_filter: Uint,
        level_bias: Float, level_range: [Float; 2], border: [Float; 4], reserved: Reserved<48>,
    }
    ViewDescriptor { format: Uint, extent: Extent, levels: [Uint; 2], layers: [Uint; 2], reserved: Reserved<64> }
}
impl Description for Copy2D {}
impl Description for BatchCopy3D {}
impl Streams for In<LaunchConfig> {}
impl Streams for Array<ModuleLaunch> {}

unions! {
    Operand[32] { 1 => pointer: PointerOperand, 2 => within: ArrayOperand }
    AttributeValue[64] {
        0 => ignored: Empty,
        1 => window: AccessWindow,
        2 | 3 | 5 | 6 | 8 | 10 | 14 | 16 | 17 | 18 => number: Int,
        4 | 11 => cluster: Dim3,
        7 | 12 => signal: EventAttribute,
        9 => domains: [Hex8; 2],
    }
    Operation[40] { 1 | 4 => wait: ValueOperation, 2 | 5 => write: ValueOperation, 3 | 6 => barrier: Empty }
    PoolValue[8] { 1 | 2 | 3 => allowed: Int, 4 | 5 | 6 | 7 | 8 => bytes: Size }
    Resource[128] { 0 => array: GpuArray, 1 => mipmap: Mipmap, 2 => linear: LinearResource, 3 => pitched: PitchedResource }
}
