//! Textures and surfaces.

use crate::table::words::*;

calls! {
    cuTexObjectCreate(texture: Out<Texture>, resource: In<ResourceDescriptor>, sampler: In<SamplerDescriptor>,
        view: In<ViewDescriptor>);
    cuTexObjectDestroy(texture: Texture) => [destroys(texture)];
    cuSurfObjectCreate(surface: Out<Surface>, resource: In<ResourceDescriptor>);
    cuSurfObjectDestroy(surface: Surface) => [destroys(surface)];

    // Unlike HIP's, a reference is opaque: only these calls change it.
    cuModuleGetTexRef(texture: Out<Reference>, module: Module, name: Text) => [Finds];
    cuModuleGetSurfRef(surface: Out<Reference>, module: Module, name: Text) => [Finds];
    cuTexRefCreate(texture: Out<Reference>);
    cuTexRefDestroy(texture: Reference) => [destroys(texture)];
    cuTexRefSetAddress_v2(offset: Out<Size>, texture: Reference, ptr: Addr, size: Size) => [Sets];
    cuTexRefSetAddress2D_v2(texture: Reference, shape: In<ArrayDescriptor>, ptr: Addr, pitch: Size) => [Sets];
    cuTexRefSetAddress2D_v3(texture: Reference, shape: In<ArrayDescriptor>, ptr: Addr, pitch: Size) => [Sets];
    cuTexRefSetArray(texture: Reference, array: GpuArray, flags: Hex32) => [Sets];
    cuTexRefSetMipmappedArray(texture: Reference, mipmap: Mipmap, flags: Hex32) => [Sets];
    cuTexRefSetAddressMode(texture: Reference, dimension: Int, mode: Uint) => [Sets];
    cuTexRefSetBorderColor(texture: Reference, color: In<[Float; 4]>) => [Sets];
    cuTexRefSetFilterMode(texture: Reference, mode: Uint) => [Sets];
    cuTexRefSetFlags(texture: Reference, flags: Hex32) => [Sets];
    cuTexRefSetFormat(texture: Reference, format: ArrayFormat, channels: Int) => [Sets];
    cuTexRefSetMaxAnisotropy(texture: Reference, most: Uint) => [Sets];
    cuTexRefSetMipmapFilterMode(texture: Reference, mode: Uint) => [Sets];
    cuTexRefSetMipmapLevelBias(texture: Reference, bias: Float) => [Sets];
    cuTexRefSetMipmapLevelClamp(texture: Reference, least: Float, most: Float) => [Sets];
    cuSurfRefSetArray(surface: Reference, array: GpuArray, flags: Hex32) => [Sets];
}

queries! { QUERIES -> Status:
    cuTexObjectGetResourceDesc cuTexObjectGetResourceViewDesc cuTexObjectGetTextureDesc
    cuSurfObjectGetResourceDesc cuSurfRefGetArray cuTexRefGetAddress cuTexRefGetAddress_v2
    cuTexRefGetAddressMode cuTexRefGetArray cuTexRefGetBorderColor cuTexRefGetFilterMode
    cuTexRefGetFlags cuTexRefGetFormat cuTexRefGetMaxAnisotropy cuTexRefGetMipmappedArray
    cuTexRefGetMipmapFilterMode cuTexRefGetMipmapLevelBias cuTexRefGetMipmapLevelClamp
}
