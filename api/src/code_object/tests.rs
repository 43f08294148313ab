use std::io::Read;

use flate2::read::ZlibEncoder;
use serde_json::json;

use super::kpack::{Archive, Reference};
use super::*;

fn numbers(fields: &[(usize, usize)]) -> Vec<u8> {
    fields.iter().flat_map(|&(value, width)| value.to_le_bytes().into_iter().take(width)).collect()
}

/// An ELF file that holds nothing but the note on one kernel.
fn elf() -> Vec<u8> {
    let arg = |size, kind| json!({".size": size, ".value_kind": kind});
    let args = [arg(2, "by_value"), arg(8, "global_buffer"), arg(8, "hidden_none")];
    let note = json!({"amdhsa.kernels": [{".name": "scale", ".args": args}]});
    let note = rmp_serde::to_vec(&note).unwrap();
    let file = numbers(&[
        (3, 2),
        (224, 2),
        (1, 4),
        (0, 8),
        (64, 8),
        (0, 8),
        (0, 4),
        (64, 2),
        (56, 2),
        (1, 8),
    ]);
    let segment =
        numbers(&[(4, 8), (120, 8), (0, 8), (0, 8), (20 + note.len(), 8), (0, 8), (4, 8)]);
    let head = numbers(&[(7, 4), (note.len(), 4), (32, 4)]);
    [ELF, &[2, 1, 1], &[0; 9], &file, &segment, &head, b"AMDGPU\0\0", &note].concat()
}

fn plain() -> Vec<u8> {
    bundle::build(&["gfx90a:xnack-", "gfx11-generic"].map(|name| (name.into(), elf())))
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    ::zstd::bulk::compress(bytes, 1).unwrap()
}

fn compress(version: usize, method: usize, claimed: usize) -> Vec<u8> {
    let mut stream = zstd(&plain());
    if method == 0 {
        stream.clear();
        ZlibEncoder::new(&plain()[..], Default::default()).read_to_end(&mut stream).unwrap();
    }
    let sizes = match version {
        1 => numbers(&[(claimed, 4)]),
        2 => numbers(&[(24 + stream.len(), 4), (claimed, 4)]),
        _ => numbers(&[(32 + stream.len(), 8), (claimed, 8)]),
    };
    [compressed::MAGIC, &numbers(&[(version, 2), (method, 2)]), &sizes, &[0; 8], &stream].concat()
}

fn all_compressed() -> impl Iterator<Item = Vec<u8>> {
    (1..=3).flat_map(|version| [0, 1].map(|method| compress(version, method, plain().len())))
}

fn archive(scheme: &str, architecture: &str, object: &[u8]) -> Vec<u8> {
    let frame = zstd(object);
    let blob = match scheme {
        "none" => object.to_vec(),
        _ => [numbers(&[(1, 4), (frame.len(), 4)]), frame].concat(),
    };
    let contents = json!({
        "toc": {"app#1": {architecture: {"ordinal": 0, "original_size": object.len()}}},
        "compression_scheme": scheme, "zstd_offset": 16, "blobs": [{"offset": 16, "size": blob.len()}],
    });
    let head = numbers(&[(1, 4), (16 + blob.len(), 8)]);
    [b"KPAK", &head[..], &blob, &rmp_serde::to_vec(&contents).unwrap()].concat()
}

fn reference() -> Vec<u8> {
    rmp_serde::to_vec(&json!({"kernel_name": "app", "kpack_search_paths": ["a.kpack"]})).unwrap()
}

fn resolve(index: u32, files: &[Vec<u8>]) -> Option<Vec<u8>> {
    let archives: Vec<_> =
        files.iter().map(|file| Archive::read(&file[..])).collect::<Option<_>>()?;
    let reference = Reference::read(&reference()[..]).unwrap();
    let found = reference.find(index, archives.iter().zip(files.iter().map(Vec::as_slice)))?;
    found.bundle().inspect(|bundle| assert_eq!(bundle.len() as u64, found.size()))
}

#[test]
fn every_kind_of_bundle_gives_its_size_kernels_and_architectures() {
    for image in all_compressed().chain([plain()]) {
        assert_eq!(size(&image[..]), Some(image.len() as u64));
        assert_eq!(size(&[&image[..], &[7; 999]].concat()[..]), Some(image.len() as u64));
        assert_eq!(argument_sizes(&image, "gfx90a"), [("scale".into(), vec![2, 8])].into());
        assert_eq!(architectures(&image), ["gfx90a", "gfx11-generic"]);
    }
}

#[test]
fn a_chip_gets_its_own_code_before_generic_code() {
    let of_version = |version: u8| [&elf()[..8], &[version - 2], &elf()[9..]].concat();
    let objects = [("gfx9-4-generic", 6), ("gfx942:xnack-", 5)];
    let image = bundle::build(&objects.map(|(name, version)| (name.into(), of_version(version))));
    assert_eq!(demands(&image, "gfx942"), Some(Demands { is_generic: false, version: 5 }));
    assert_eq!(demands(&image, "gfx950"), Some(Demands { is_generic: true, version: 6 }));
    assert_eq!(demands(&image, "gfx90a"), None);
}

#[test]
fn the_targets_of_a_compressed_bundle_take_only_its_first_bytes() {
    struct Watched(Vec<u8>, std::cell::Cell<u64>);
    impl Source for Watched {
        fn read(&self, offset: u64, into: &mut [u8]) -> bool {
            self.1.set(self.1.get().max(offset + into.len() as u64));
            Source::read(&self.0, offset, into)
        }
    }
    let mut noise = vec![0; 4 << 20];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let plain = bundle::build(&[("gfx908".into(), noise)]);
    let stream = zstd(&plain);
    let head = numbers(&[(3, 2), (1, 2), (32 + stream.len(), 8), (plain.len(), 8), (0, 8)]);
    let image = Watched([compressed::MAGIC, &head, &stream].concat(), 0.into());
    assert_eq!(architectures(&image), ["gfx908"]);
    assert!(image.1.get() < 512 << 10);
}

#[test]
fn nothing_unpacks_past_the_limit_or_short_of_its_claim() {
    assert_eq!(compressed::unpack(&compress(3, 1, plain().len() + 1)), None);
    assert_eq!(size(&compress(1, 0, plain().len() - 1)[..]), None);
    assert_eq!(read_exactly(io::repeat(0), MOST_UNPACKED + 1), None);
}

#[test]
fn archives_give_each_architecture_once_and_the_closest_fit_first() {
    let files = [
        archive("none", "gfx9-generic", b"any"),
        archive("zstd-per-kernel", "gfx90a", b"first"),
        archive("none", "gfx90a", b"second"),
        archive("none", "gfx90a:xnack-", b"closest"),
    ];
    let found = resolve(1, &files).unwrap();
    let entries = bundle::entries(&found[..]).unwrap();
    let members = entries.iter().filter_map(bundle::Entry::member);
    let objects: Vec<_> =
        members.map(|it| &found[it.offset as usize..][..it.size as usize]).collect();
    assert_eq!(objects, ["closest", "first", "any"].map(str::as_bytes));
    assert_eq!(resolve(0, &files), None);
}

#[test]
fn damaged_bytes_cause_no_panic() {
    let archives = ["none", "zstd-per-kernel"].map(|scheme| archive(scheme, "gfx90a", &elf()));
    let mut random = fastrand::Rng::with_seed(1);
    let seeds = std::path::Path::new("../target/fuzz/code_object");
    std::fs::create_dir_all(seeds).unwrap();
    for (nth, sound) in
        all_compressed().chain(archives).chain([plain(), elf(), reference()]).enumerate()
    {
        std::fs::write(seeds.join(format!("sample-{nth}")), &sound).unwrap(); // for `./do fuzz`
        for _ in 0..2000 {
            let mut bytes = sound.clone();
            for _ in 0..random.usize(1..4) {
                let reach = random.choice([40, 200, bytes.len()]).unwrap().min(bytes.len());
                let value = random.choice([0, 0xff, 0x7f, random.clone().u8(..)]).unwrap();
                let len = random.choice([1, 1, 4, 8]).unwrap();
                bytes.iter_mut().skip(random.usize(..reach)).take(len).for_each(|it| *it = value);
            }
            bytes.truncate(random.usize(..bytes.len() * 8));
            let _ = (
                size(&bytes[..]),
                argument_sizes(&bytes, ""),
                architectures(&bytes),
                demands(&bytes, "gfx90a"),
            );
            let _ = (Reference::read(&bytes[..]), resolve(1, &[bytes]));
        }
    }
}
