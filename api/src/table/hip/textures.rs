//! Textures and surfaces.

use super::arrays::Channels;
use crate::table::words::*;

structs! {
    RuntimeLinear { base: Addr, channels: Channels, size: Size }
    RuntimePitched { base: Addr, channels: Channels, width: Size, height: Size, pitch: Size }
    RuntimeDescriptor { kind: Tag, resource: RuntimeResource }
    RuntimeSampler {
        address_modes: [Uint; 3], filter: Uint, read_mode: Uint, srgb: Int, border: [Float; 4], normalized: Int,
        anisotropy: Uint, mipmap_filter: Uint, level_bias: Float, level_range: [Float; 2],
    }
    RuntimeView { format: Uint, extent: Extent, levels: [Uint; 2], layers: [Uint; 2] }
}

unions! {
    RuntimeResource[56] {
        0 => array: GpuArray, 1 => mipmap: Mipmap, 2 => linear: RuntimeLinear, 3 => pitched: RuntimePitched,
    }
}

calls! {
    hipCreateTextureObject(texture: Out<Texture>, resource: In<RuntimeDescriptor>, sampler: In<RuntimeSampler>,
        view: In<RuntimeView>);
    hipTexObjectCreate(texture: Out<Texture>, resource: In<ResourceDescriptor>, sampler: In<SamplerDescriptor>,
        view: In<ViewDescriptor>);
    hipDestroyTextureObject(texture: Texture) => [destroys(texture)];
    hipTexObjectDestroy(texture: Texture) => [destroys(texture)];
    hipCreateSurfaceObject(surface: Out<Surface>, resource: In<RuntimeDescriptor>);
    hipDestroySurfaceObject(surface: Surface) => [destroys(surface)];
    _Z22hipCreateSurfaceObjectPP13__hip_surfacePK15hipResourceDesc(surface: Out<Surface>,
        resource: In<RuntimeDescriptor>);
    _Z23hipDestroySurfaceObjectP13__hip_surface(surface: Surface) => [destroys(surface)];

    __hipRegisterTexture(module: Module, texture: Token<Reference>, name: Text, device_name: Text, kind: Int,
        normalized: Int, external: Int) -> Nothing;
    __hipRegisterSurface(module: Module, surface: Token<Reference>, name: Text, device_name: Text, kind: Int,
        external: Int) -> Nothing;
    hipModuleGetTexRef(texture: Out<Reference>, module: Module, name: Text) => [Finds];
    hipBindTexture(offset: Out<Size>, texture: TextureReference, ptr: Addr, channels: In<Channels>, size: Size);
    hipBindTexture2D(offset: Out<Size>, texture: TextureReference, ptr: Addr, channels: In<Channels>, width: Size,
        height: Size, pitch: Size);
    hipBindTextureToArray(texture: TextureReference, array: GpuArray, channels: In<Channels>);
    hipBindTextureToMipmappedArray(texture: TextureReference, mipmap: Mipmap, channels: In<Channels>);
    hipUnbindTexture(texture: TextureReference);
    hipTexRefSetAddress(offset: Out<Size>, texture: TextureReference, ptr: Addr, size: Size) => [Sets];
    hipTexRefSetAddress2D(texture: TextureReference, shape: In<ArrayDescriptor>, ptr: Addr, pitch: Size) => [Sets];
    hipTexRefSetArray(texture: TextureReference, array: GpuArray, flags: Hex32) => [Sets];
    hipTexRefSetMipmappedArray(texture: TextureReference, mipmap: Mipmap, flags: Hex32) => [Sets];
    hipTexRefSetAddressMode(texture: TextureReference, dimension: Int, mode: Uint) => [Sets];
    hipTexRefSetBorderColor(texture: TextureReference, color: In<[Float; 4]>) => [Sets];
    hipTexRefSetFilterMode(texture: TextureReference, mode: Uint) => [Sets];
    hipTexRefSetFlags(texture: TextureReference, flags: Hex32) => [Sets];
    hipTexRefSetFormat(texture: TextureReference, format: ArrayFormat, channels: Int) => [Sets];
    hipTexRefSetMaxAnisotropy(texture: TextureReference, most: Uint) => [Sets];
    hipTexRefSetMipmapFilterMode(texture: TextureReference, mode: Uint) => [Sets];
    hipTexRefSetMipmapLevelBias(texture: TextureReference, bias: Float) => [Sets];
    hipTexRefSetMipmapLevelClamp(texture: TextureReference, least: Float, most: Float) => [Sets];
}

queries! { QUERIES -> Status:
    hipGetTextureObjectResourceDesc hipGetTextureObjectResourceViewDesc hipGetTextureObjectTextureDesc
    hipTexObjectGetResourceDesc hipTexObjectGetResourceViewDesc hipTexObjectGetTextureDesc
    hipGetTextureReference hipGetTextureAlignmentOffset hipDeviceGetTexture1DLinearMaxWidth
    hipTexRefGetAddress hipTexRefGetAddressMode hipTexRefGetArray hipTexRefGetBorderColor
    hipTexRefGetFilterMode hipTexRefGetFlags hipTexRefGetFormat hipTexRefGetMaxAnisotropy
    hipTexRefGetMipMappedArray hipTexRefGetMipmapFilterMode hipTexRefGetMipmapLevelBias
    hipTexRefGetMipmapLevelClamp
}
