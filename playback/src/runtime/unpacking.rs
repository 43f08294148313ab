//! Lets a trace with compressed code replay on a runtime from before that compression.

use std::sync::{Once, OnceLock};

use hrr_api::code_object::compressed;
use hrr_api::release_of;
use hrr_format::Device;

/// The compressed bundles that a runtime loads.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Loads {
    None,
    Version2,
    Any,
}

/// Set only if the recording's runtime loads more, so that a load that failed there fails again.
static OLDER: OnceLock<Loads> = OnceLock::new();

/// `exports` tells of the runtime that replays.
pub fn prepare(recorded: Option<&Device>, exports: impl Fn(&str) -> bool) {
    let recorded = match recorded.and_then(|device| release_of(&device.runtime_version)) {
        Some((7.., _)) => Loads::Any,
        Some((6, 2..)) => Loads::Version2,
        _ => Loads::None,
    };
    let here = match (exports("hipLaunchKernelExC"), exports("hipGetProcAddress")) {
        (true, _) => Loads::Any,
        (false, true) => Loads::Version2,
        (false, false) => Loads::None,
    };
    if here < recorded {
        OLDER.get_or_init(|| here);
    }
}

/// The recorded bytes wherever the runtime can take them, as its own unpacking is under test too.
pub fn loadable(image: Vec<u8>) -> Vec<u8> {
    static SAID: Once = Once::new();
    let too_new =
        |here: &&Loads| **here == Loads::None || compressed::version(&image[..]) != Some(2);
    let Some(plain) = OLDER.get().filter(too_new).and_then(|_| compressed::unpack(&image)) else {
        return image;
    };
    SAID.call_once(|| {
        eprintln!("hrr: this runtime cannot load the trace's compressed code, so hrr unpacks it");
    });
    plain
}
